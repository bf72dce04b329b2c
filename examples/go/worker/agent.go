package main

import (
	"context"
	"encoding/json"
	"strings"

	pb "example.com/evals/gen/proveout/v1"
)

// agent stands where a call to a model would. It is a script, and wrong about words such as "of".
func agent(ctx context.Context, t *attempt, message string) (*pb.Reply, error) {
	_, name, _ := strings.Cut(message, ": ")
	var initials []rune
	for _, word := range strings.Fields(name) {
		initials = append(initials, []rune(word)[0])
	}
	answer := strings.ToUpper(string(initials))
	// ReportsEvents says that Events is the whole account, so that a check can tell that a tool was not called.
	reply := &pb.Reply{Text: answer, Status: pb.TurnStatus_TURN_STATUS_COMPLETED, ReportsEvents: true}
	if !strings.HasPrefix(message, "Write") {
		return reply, nil
	}
	var err error
	reply.Events, err = shell(ctx, t, "echo "+answer+" > acronym.txt")
	return reply, err
}

// shell is the agent's tool. It runs a command in the sandbox, and returns the call and its result as events.
func shell(ctx context.Context, t *attempt, script string) ([]*pb.Event, error) {
	command, err := t.execForAgent(ctx, "sh", "-c", script)
	if err != nil {
		return nil, err
	}
	status := "completed"
	if command.GetExitCode() != 0 {
		status = "failed"
	}
	input, err := json.Marshal(map[string]string{"command": script})
	return []*pb.Event{
		{Type: "action.called", CallId: "1", Name: "shell", InputJson: string(input)},
		{Type: "action.result", CallId: "1", Status: status, Text: command.Stdout},
	}, err
}
