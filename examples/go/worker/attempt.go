package main

import (
	"context"
	"path/filepath"
	"runtime"

	pb "example.com/evals/gen/proveout/v1"
)

// attempt is what an eval can ask of the runner: the `t` of the Python SDK.
type attempt struct {
	link   *link
	id     uint64
	start  *pb.AttemptStart
	checks uint32
}

// send gives the agent a message. The runner records the turn, and calls back to have the agent run.
func (t *attempt) send(ctx context.Context, message string) (*pb.Turn, error) {
	answer, err := t.link.ask(ctx, &pb.WorkerMessage{
		Attempt: t.id,
		Source:  caller(),
		Body:    &pb.WorkerMessage_Send{Send: &pb.Send{Message: message}},
	})
	return answer.GetTurn(), err
}

// execForAgent runs a command in the attempt's sandbox. What it changes there counts as the agent's work.
func (t *attempt) execForAgent(ctx context.Context, argv ...string) (*pb.Command, error) {
	answer, err := t.link.ask(ctx, &pb.WorkerMessage{
		Attempt: t.id,
		Source:  caller(),
		ByAgent: true,
		Body:    &pb.WorkerMessage_Exec{Exec: &pb.Exec{Argv: argv}},
	})
	return answer.GetCommand(), err
}

func (t *attempt) check(check *pb.Check) {
	check.Index, check.Source = t.checks, caller()
	t.checks++
	t.link.post(&pb.WorkerMessage{Attempt: t.id, Body: &pb.WorkerMessage_Check{Check: check}})
}

func caller() *pb.SourceLine {
	_, file, line, _ := runtime.Caller(2)
	return &pb.SourceLine{File: filepath.Base(file), Line: uint32(line)}
}
