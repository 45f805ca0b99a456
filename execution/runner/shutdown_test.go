package runner_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/engines"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

func isAsked(attempt *rt.Attempt) bool {
	select {
	case <-attempt.Request.HandOver:
		return true
	default:
		return false
	}
}

func TestAShutdownHandsOverBetweenStepsAndServesTheClient(t *testing.T) {
	t.Parallel()
	noRetries := testserver.Options{Env: map[string]string{"BG_JOB_MAX_RETRIES": "0"}}
	leaving := rt.Start(t, noRetries)
	thread := leaving.NewThread(t)
	first := thread.Hold(rt.Held("A"))
	client := thread.Open(http.MethodGet, thread.Path+"/runs/"+first.ID+"/stream", nil)
	cancelled := leaving.NewThread(t)
	doomed := cancelled.Hold(rt.Stuck("A"))
	drained := drain(t.Context(), t, leaving)

	next := leaving.Beside(t, noRetries)
	rt.Receive(t, "the request to hand over", doomed.Request.HandOver)
	cancelled.Post(cancelled.Path+"/runs/"+doomed.ID+"/cancel", nil).Want(http.StatusAccepted)
	rt.Receive(t, "the cancel", doomed.Stopped)
	doomed.End(engines.ErrHandedOver)
	rt.Eventually(t, "the cancel to win", func() bool { return cancelled.Runs() == "interrupted" })

	rt.Receive(t, "the request to hand over", first.Request.HandOver)
	rt.Must(t, first.Say(t.Context(), "B"))
	first.End(engines.ErrHandedOver)
	second := next.Attempt(t, first.ID)
	rt.Must(t, second.Say(t.Context(), "C"))
	select {
	case <-drained:
		t.Error("the replica left while its client waited")
	default:
	}
	second.End(nil)
	rt.Receive(t, "the drain", drained)
	for _, event := range client.Events() {
		rt.Equal(t, "whether "+event.Name+" is an error", event.Name == "error", false)
	}
	rt.Equal(t, "log", thread.Join(first.ID).Get("log").Str, "A B C")
	rt.Equal(t, "counters", next.Value(t, counters, first.ID), "{2,0,0,1}")
}

func TestARunThatNobodyCanTakeGoesOnUntilTheLastThirdOfTheGracePeriod(t *testing.T) {
	t.Parallel()
	clock := clockwork.NewFakeClock()
	leaving := rt.Start(t, testserver.Options{Clock: clock}, "agent", "other")
	thread := leaving.NewThread(t)
	alone := thread.Hold(rt.Held("A"))
	client := thread.Open(http.MethodGet, thread.Path+"/runs/"+alone.ID+"/stream", nil)
	defer client.Close()
	body := rt.Held("A")
	body["assistant_id"] = "other"
	wanted := leaving.NewThread(t).Hold(body)
	child := childOf(t, leaving, alone.ID).Hold(body)
	leaving.Beside(t, testserver.Options{}, "other")
	grace, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	drained := drain(grace, t, leaving)

	rt.Receive(t, "the request to the run that another replica can take", wanted.Request.HandOver)
	wanted.End(nil)
	rt.Equal(t, "whether the lone run was asked", isAsked(alone), false)
	clock.Advance(40 * time.Minute)
	rt.Receive(t, "the request to the lone run", alone.Request.HandOver)
	rt.Equal(t, "whether its child was asked", isAsked(child), false)

	alone.End(engines.ErrHandedOver)
	rt.Receive(t, "the request to the child, once its parent has left", child.Request.HandOver)
	child.End(nil)
	rt.Receive(t, "the drain, although a client waits", drained)
	rt.Equal(t, "runs", thread.Runs(), "pending")
}
