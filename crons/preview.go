package crons

import (
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/resources"
)

// Preview returns what the cron's next run would do with this assistant. It creates nothing.
func (c Cron) Preview(assistant resources.Assistant) (execution.Kwargs, error) {
	c.AssistantID = assistant.ID
	request, err := c.runRequest()
	return resources.NewRun{RunRequest: request, ThreadID: c.Thread(), CronID: c.ID}.Preview(c.caller(), assistant), err
}
