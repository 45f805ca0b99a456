//go:build !nofencing

package mongo

func (h head) admits(epoch int64) bool { return h.Epoch == epoch }
