// The client starts a run, prints its attempts as they end, and exits as `proveout run` would.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"example.com/evals/connection"
	pb "example.com/evals/gen/proveout/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const reconnections = 30

func main() {
	pool := flag.String("pool", "go-example", "the workers that hold the evals")
	runs := flag.Uint("runs", 1, "attempts of each eval")
	flag.Parse()
	result, err := run(&pb.StartRunRequest{
		Pool:      *pool,
		Selection: &pb.Selection{Evals: flag.Args()},
		Options:   &pb.RunOptions{Runs: proto.Uint32(uint32(*runs))},
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	printResult(result)
	os.Exit(int(result.ExitCode))
}

func run(request *pb.StartRunRequest) (*pb.RunResult, error) {
	conn, ctx, err := connection.Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	runner := pb.NewRunnerClient(conn)

	var trailer metadata.MD
	started, err := runner.StartRun(ctx, request, grpc.Trailer(&trailer))
	if err != nil {
		return nil, connection.Explain(err, trailer)
	}
	go cancelOnInterrupt(ctx, runner, started.Run)

	place := &pb.WatchRunRequest{Run: started.Run}
	for left := reconnections; ; left-- {
		result, err := watch(ctx, runner, place)
		if status.Code(err) != codes.Unavailable || left == 0 {
			return result, err
		}
		time.Sleep(time.Second)
	}
}

// watch moves the cursor as it goes, so that the next call resumes where this one broke.
func watch(ctx context.Context, runner pb.RunnerClient, place *pb.WatchRunRequest) (*pb.RunResult, error) {
	stream, err := runner.WatchRun(ctx, place)
	if err != nil {
		return nil, err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return nil, connection.Explain(err, stream.Trailer())
		}
		for _, event := range response.Events {
			switch event := event.Event.(type) {
			case *pb.RunEvent_Attempt:
				printAttempt(event.Attempt)
			case *pb.RunEvent_Warning:
				fmt.Printf("warning %s: %q\n", event.Warning.Code, event.Warning.Message)
			case *pb.RunEvent_Result:
				return event.Result, nil
			}
		}
		place.Cursor = response.Cursor
	}
}

// A run outlives its watcher, so leaving is not enough to stop it. A second Ctrl+C leaves at once.
func cancelOnInterrupt(ctx context.Context, runner pb.RunnerClient, run string) {
	interrupted, stop := signal.NotifyContext(ctx, os.Interrupt)
	<-interrupted.Done()
	stop()
	if _, err := runner.CancelRun(ctx, &pb.CancelRunRequest{Run: run}); err != nil {
		fmt.Fprintln(os.Stderr, "The run could not be cancelled:", err)
	}
}

func printAttempt(attempt *pb.Attempt) {
	verdict := strings.ToLower(strings.TrimPrefix(attempt.Verdict.String(), "VERDICT_"))
	fmt.Printf("%-7s %s %s #%d", verdict, attempt.Locator, attempt.Eval, attempt.Number)
	if attempt.Reused {
		fmt.Print(" (reused)")
	}
	if attempt.Error != nil {
		fmt.Print("  ", connection.Describe(attempt.Error))
	} else if check := attempt.FailedCheck; check != nil {
		fmt.Printf("  expected %q, saw %q", check.Expected, check.Seen)
	}
	fmt.Println()
}

func printResult(result *pb.RunResult) {
	if result.Error != nil {
		fmt.Fprintln(os.Stderr, connection.Describe(result.Error))
	}
	for _, summary := range result.Experiments {
		// An unset figure is unknown, which is not 0.
		if summary.PassRate != nil && len(summary.Interval) == 2 {
			fmt.Printf("%s: %.0f%% passed (95%% interval: %.0f%% to %.0f%%)\n",
				summary.Id, 100**summary.PassRate, 100*summary.Interval[0], 100*summary.Interval[1])
		}
	}
}
