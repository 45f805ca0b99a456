package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cairn-server/cairn/internal/config"
)

// hideSecrets keeps a worker's subprocess, which runs as the same user, from reading the server's secrets in /proc.
func hideSecrets() error {
	if !slices.ContainsFunc(config.SecretVariables, func(name string) bool { return os.Getenv(name) != "" }) {
		return nil
	}
	// Erasing also holds against root. It comes first, because the second step closes /proc/self/mem to this process too.
	erasing := eraseFirstEnvironment()
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0); errno != 0 {
		return errors.Join(erasing, fmt.Errorf("prctl: %w", errno))
	}
	if os.Geteuid() != 0 {
		return nil // only root can still open the environment
	}
	return erasing
}

// eraseFirstEnvironment overwrites the secrets in the memory that /proc/PID/environ shows. Go reads a copy of its own.
func eraseFirstEnvironment() error {
	start, err := environmentAddress()
	if err != nil {
		return err
	}
	environ, err := os.ReadFile("/proc/self/environ")
	if err != nil {
		return err
	}
	for entry := range bytes.SplitSeq(environ, []byte{0}) {
		if name, _, _ := bytes.Cut(entry, []byte("=")); slices.Contains(config.SecretVariables, string(name)) {
			clear(entry)
		}
	}
	memory, err := os.OpenFile("/proc/self/mem", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = memory.WriteAt(environ, start)
	return errors.Join(err, memory.Close())
}

// environmentAddress reads env_start, which proc_pid_stat(5) numbers 50.
func environmentAddress() (int64, error) {
	stat, err := os.ReadFile("/proc/self/stat")
	if err != nil {
		return 0, err
	}
	// Field 2 is the program's name in parentheses, and may hold spaces.
	const first, envStart = 3, 50
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= envStart-first || fields[envStart-first] == "0" {
		return 0, errors.New("/proc/self/stat does not say where the environment is")
	}
	return strconv.ParseInt(fields[envStart-first], 10, 64)
}
