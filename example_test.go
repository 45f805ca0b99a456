package cairn_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/cairn-server/cairn"
)

// This example serves a project on a free port, and runs its graph once.
// The database is the one that DATABASE_URI names, or else a private PostgreSQL.
func Example() {
	ctx := context.Background()
	app, err := cairn.New(ctx, cairn.Config{Project: "testdata/echo/langgraph.json", Addr: "127.0.0.1:0"})
	if err != nil {
		log.Fatal(err)
	}
	if err := app.Start(ctx); err != nil {
		log.Fatal(err)
	}
	defer app.Stop(ctx)

	request := strings.NewReader(`{"assistant_id": "echo", "input": {"text": "hello"}}`)
	response, err := http.Post(app.URL()+"/runs/wait", "application/json", request)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer response.Body.Close()
	_, _ = io.Copy(os.Stdout, response.Body)
	// Output: {"text":"HELLO"}
}
