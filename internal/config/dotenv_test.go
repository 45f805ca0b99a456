package config

import "testing"

func TestAmbiguousEnvLinesAreNamedAndNotQuoted(t *testing.T) {
	p := mustLoad(t, oneGraph+`, "env": ".env"`,
		"A=“hush”\r\n$env:B=hush\r\nC=1\r\nC=2\r\n\ufeffJOINED=yes\r\nD\u200b=hush\r\nE=x\r\nE=x\r\nE=${E}:y\r\n")
	same(t, p.Warnings, []string{
		p.EnvFile + ": line 1: the curly quotes around the value of A are part of it; use straight ones",
		p.EnvFile + ": line 2: its name has an unusual or invisible character; the form is NAME=value",
		p.EnvFile + ": line 4: C is set a second time, and this value wins",
		p.EnvFile + ": line 6: its name has an unusual or invisible character; the form is NAME=value",
	})
	same(t, []string{p.Env["A"], p.Env["C"], p.Env["JOINED"], p.Env["E"]}, []string{"“hush”", "2", "yes", "x:y"})
}
