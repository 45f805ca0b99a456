package migrations

// Files and ApplyFrom let a test play a version with other migrations.
var (
	Files     = files
	ApplyFrom = apply
)

const (
	UpAnnotation            = upAnnotation
	NoTransactionAnnotation = noTransactionAnnotation
)
