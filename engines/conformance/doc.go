// Package conformance holds every engine to the same behaviour. It has only tests.
//
// The cases use nothing but engines.Engine and a Host on a real PostgreSQL. To add an engine, give it the graphs
// that testdata/python/graphs.py describes, under the same names, and add it to subjects in suite_test.go.
package conformance
