package jsonx

// Values counts the values in raw, with every list and object as one more, and builds none of them.
func Values(raw []byte) int {
	values := 1
	for i := 0; i < len(raw); i++ {
		switch raw[i] {
		case '"':
			i = endOfString(raw, i)
		case ',':
			values++
		case '{', '[':
			if i+1 < len(raw) && raw[i+1] != '}' && raw[i+1] != ']' {
				values++
			}
		}
	}
	return values
}
