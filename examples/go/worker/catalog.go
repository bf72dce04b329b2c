package main

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"

	pb "example.com/evals/gen/proveout/v1"
	"google.golang.org/protobuf/proto"
)

type evalCase struct{ Key, Name, Acronym string }

var cases = []evalCase{
	{"png", "portable network graphics", "PNG"},
	{"rpc", "remote procedure call", "RPC"},
	{"usa", "United States of America", "USA"},
}

// A stored attempt is reused while its digests stay the same, so they must cover all that can change a verdict.
var (
	//go:embed eval.go
	evalSource string
	//go:embed agent.go
	agentSource string
)

var evals = map[string]func(context.Context, *attempt, evalCase) error{"acronym": acronym, "note": note}

// catalog describes the evals and experiments. Those that need a sandbox are left out without a provider.
func catalog(provider string) *pb.Catalog {
	described := &pb.Catalog{
		Functions:   []*pb.EvalFunction{function("acronym")},
		Experiments: []*pb.ExperimentSpec{experiment("initials", "acronym")},
		Sources:     map[string]string{"eval.go": evalSource},
	}
	if provider != "" {
		sandboxed := experiment("sandboxed", "note")
		sandboxed.Sandbox = &pb.SandboxSpec{
			Settings: &pb.SandboxSettings{Provider: provider, Network: proto.Bool(false)},
		}
		described.Functions = append(described.Functions, function("note"))
		described.Experiments = append(described.Experiments, sandboxed)
	}
	return described
}

func function(id string) *pb.EvalFunction {
	function := &pb.EvalFunction{
		Id:       id,
		Source:   &pb.SourceLine{File: "eval.go", Line: 1},
		HasCases: true,
		Parts:    map[string]string{"eval code": digest(evalSource)},
	}
	for _, row := range cases {
		function.CaseKeys = append(function.CaseKeys, row.Key)
		function.CaseDigests = append(function.CaseDigests, digest(fmt.Sprintf("%q", row)))
	}
	return function
}

func experiment(id, eval string) *pb.ExperimentSpec {
	return &pb.ExperimentSpec{
		Id:    id,
		Agent: &pb.AgentSpec{Name: "initials", Kind: &pb.AgentSpec_Function{Function: &pb.FunctionOptions{}}},
		Evals: &pb.EvalFilter{Prefixes: []string{eval}},
		Parts: map[string]string{"agent code": digest(agentSource)},
	}
}

func digest(text string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
}
