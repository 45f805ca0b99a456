package pyenv

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/config"
)

// installer is what pip_installer and pip_config_file ask for.
type installer struct {
	// useUV says that uv installs the dependencies. If it is not on PATH, pip first installs it.
	useUV bool
	// environ carries the options to both programs. It overrides the machine's settings and the process's
	// variables, so that neither can send a private name to another index.
	environ []string
	// uvArgs has the options for which uv has no variable.
	uvArgs []string
}

// uvVariables names the variables by which uv, which does not read pip's configuration, takes pip's options.
var uvVariables = map[string][]string{
	"index-url": {"UV_DEFAULT_INDEX"}, "extra-index-url": {"UV_INDEX"}, "find-links": {"UV_FIND_LINKS"},
	"trusted-host": {"UV_INSECURE_HOST"}, "cert": {"SSL_CERT_FILE"}, "client-cert": {"SSL_CLIENT_CERT"},
	"proxy":   {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"},
	"timeout": {"UV_HTTP_TIMEOUT"}, "default-timeout": {"UV_HTTP_TIMEOUT"}, "retries": {"UV_HTTP_RETRIES"},

	// These do not change what is installed, or from where.
	"index": nil, "cache-dir": nil, "no-cache-dir": nil, "disable-pip-version-check": nil, "progress-bar": nil, "no-input": nil,
	"quiet": nil, "verbose": nil, "no-color": nil, "root-user-action": nil, "require-virtualenv": nil, "break-system-packages": nil,
}

func chooseInstaller(project *config.Project) (installer, error) {
	options, err := project.PipOptions()
	if err != nil {
		return installer{}, err
	}
	var chosen installer
	if index := options["index-url"]; index != "" {
		// pip takes an empty variable for an unset one, so the index itself displaces the machine's extra ones.
		chosen.environ = []string{"PIP_EXTRA_INDEX_URL=" + index, "UV_INDEX=" + index, "UV_EXTRA_INDEX_URL=" + index, "UV_INDEX_URL=" + index}
	}
	var onlyForPip []string
	for _, name := range slices.Sorted(maps.Keys(options)) {
		value := options[name]
		if value == "" {
			continue
		}
		chosen.environ = append(chosen.environ, "PIP_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+value)
		variables, known := uvVariables[name]
		switch {
		case name == "find-links":
			value = strings.Join(strings.Fields(value), ",")
		case name == "no-index" && slices.Contains([]string{"true", "t", "yes", "y", "on", "1"}, strings.ToLower(value)):
			chosen.uvArgs = []string{"--no-index"}
		case name != "no-index" && !known:
			onlyForPip = append(onlyForPip, name)
		}
		for _, variable := range variables {
			chosen.environ = append(chosen.environ, variable+"="+value)
		}
	}

	needsUV := project.Source != nil || project.PipInstaller == "uv"
	if needsUV && onlyForPip != nil {
		return installer{}, fmt.Errorf("pip_config_file: %s: this project is installed with uv, which cannot follow %s; remove that, or set it in uv's own configuration",
			project.PipConfigFile, strings.Join(onlyForPip, ", "))
	}
	planned, err := planInstall(project, false)
	if err != nil {
		return installer{}, err
	}
	// pip would look for a workspace's own package on the public index, and install whatever has its name there.
	_, missing := exec.LookPath("uv")
	prefersUV := missing == nil || planned.onlyForUV != ""
	chosen.useUV = needsUV || prefersUV && project.PipInstaller != "pip" && onlyForPip == nil
	return chosen, nil
}
