package main

import (
	"context"
	"strconv"

	pb "example.com/evals/gen/proveout/v1"
	"google.golang.org/protobuf/proto"
)

// acronym is an eval, for one of its cases.
func acronym(ctx context.Context, t *attempt, row evalCase) error {
	turn, err := t.send(ctx, "Give the acronym of: "+row.Name)
	if err != nil {
		return err
	}

	// The worker scores this check itself.
	score := 0.0
	if turn.Reply.GetText() == row.Acronym {
		score = 1
	}
	t.check(&pb.Check{Name: "the acronym", Score: proto.Float64(score), Expected: row.Acronym, Seen: turn.Reply.GetText()})

	// The runner answers this one from the evidence.
	t.check(onEvidence("succeeded()", &pb.EvidenceQuery{
		Check: &pb.EvidenceQuery_Succeeded{Succeeded: &pb.NoArguments{}},
	}))
	return nil
}

// note is an eval in a sandbox. The runner answers its checks from the agent's tool calls and changed files.
func note(ctx context.Context, t *attempt, row evalCase) error {
	if _, err := t.send(ctx, "Write to acronym.txt the acronym of: "+row.Name); err != nil {
		return err
	}
	t.check(onEvidence("writes the acronym with one command", &pb.EvidenceQuery{
		Check: &pb.EvidenceQuery_CalledTool{CalledTool: &pb.CalledTool{
			Name:      literal("shell"),
			InputJson: strconv.Quote(row.Acronym),
			Status:    "completed",
			Count:     proto.Uint64(1),
		}},
	}))
	t.check(onEvidence("leaves the file", &pb.EvidenceQuery{
		Check: &pb.EvidenceQuery_FileChanged{FileChanged: &pb.PathQuery{Path: literal("acronym.txt")}},
	}))
	return nil
}

func onEvidence(name string, query *pb.EvidenceQuery) *pb.Check {
	return &pb.Check{Name: name, Query: &pb.Check_Evidence{Evidence: query}}
}

func literal(text string) *pb.TextMatch {
	return &pb.TextMatch{Form: &pb.TextMatch_Literal{Literal: text}}
}
