package config

import (
	"regexp"
	"slices"
)

// Language is what a piece of the project's code is written in.
type Language string

// The languages. JavaScript includes TypeScript.
const (
	Python     Language = "Python"
	JavaScript Language = "JavaScript"
)

var nodeFile = regexp.MustCompile(`\.([mc]?[jt]s|tsx)$`)

func languageOf(file string) Language {
	if nodeFile.MatchString(file) {
		return JavaScript
	}
	return Python
}

// Language returns the language of the code, judging by its file's extension.
func (c *Code) Language() Language { return languageOf(c.File) }

// Language returns the language of the graph, judging by its file's extension.
func (g Graph) Language() Language { return languageOf(g.File) }

// codes returns the code that the project names besides its graphs. An absent one is nil.
func (p *Project) codes() []*Code {
	codes := []*Code{p.Auth.Path, p.Store.Path, p.App.Code, p.Encryption}
	if p.Store.Path == nil && p.Store.Index != nil {
		codes = append(codes, p.Store.Index.EmbedCode)
	}
	return codes
}

// Languages lists the languages that the project has code in, Python first.
func (p *Project) Languages() []Language {
	return slices.DeleteFunc([]Language{Python, JavaScript}, func(language Language) bool { return len(p.Files(language)) == 0 })
}

// Files lists the files of the project's code in one language, graphs first. Code that is named as
// a Python module gives "".
func (p *Project) Files(language Language) (files []string) {
	for _, graph := range p.Graphs {
		if graph.Language() == language {
			files = append(files, graph.File)
		}
	}
	for _, code := range p.codes() {
		if code != nil && code.Language() == language {
			files = append(files, code.File)
		}
	}
	return files
}
