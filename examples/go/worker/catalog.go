package main

import (
	"crypto/sha256"
	_ "embed"
	"fmt"

	pb "example.com/evals/gen/proveout/v1"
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

func catalog() *pb.Catalog {
	function := &pb.EvalFunction{
		Id:       "acronym",
		Source:   &pb.SourceLine{File: "eval.go", Line: 1},
		HasCases: true,
		Parts:    map[string]string{"eval code": digest(evalSource)},
	}
	for _, row := range cases {
		function.CaseKeys = append(function.CaseKeys, row.Key)
		function.CaseDigests = append(function.CaseDigests, digest(fmt.Sprintf("%q", row)))
	}
	experiment := &pb.ExperimentSpec{
		Id:    "initials",
		Agent: &pb.AgentSpec{Kind: &pb.AgentSpec_Function{Function: &pb.FunctionOptions{}}, Name: "initials"},
		Parts: map[string]string{"agent code": digest(agentSource)},
	}
	return &pb.Catalog{
		Functions:   []*pb.EvalFunction{function},
		Experiments: []*pb.ExperimentSpec{experiment},
		Sources:     map[string]string{"eval.go": evalSource},
	}
}

func digest(text string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
}
