package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/config"
)

type tokenCommand struct {
	Config    string        `help:"The project's langgraph.json, whose env may hold CAIRN_JWT_SECRET." default:"langgraph.json" placeholder:"PATH"`
	Subject   string        `help:"Whom the token stands for." default:"me"`
	Admin     bool          `help:"Let it see and change everything."`
	ExpiresIn time.Duration `help:"How long it holds, as in 15m or 24h." default:"1h"`
}

func (c *tokenCommand) Run() error {
	if c.ExpiresIn <= 0 || c.Subject == "" {
		return errors.New("--expires-in must be above zero, and --subject cannot be empty")
	}
	settings, err := config.ReadSettings(os.Getenv)
	if _, absent := os.Stat(c.Config); absent == nil || c.Config != "langgraph.json" {
		_, settings, err = projectFlags{Config: c.Config}.load()
	}
	if err != nil {
		return err
	}
	token, err := auth.MintToken(settings.Auth.JWT, c.Subject, c.Admin, c.ExpiresIn)
	if err == nil {
		_, err = fmt.Println(token)
	}
	return err
}
