// The worker supplies evals and an agent to a runner, for any number of runs, one after another.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	"example.com/evals/connection"
	pb "example.com/evals/gen/proveout/v1"
)

type worker struct {
	link     *link
	attempts map[uint64]*attempt
	// By the number of the runner's call: the function that stops it.
	running sync.Map
}

var (
	pool     = flag.String("pool", "go-example", "the name by which a run asks for this worker")
	provider = flag.String("sandbox", "", "a sandbox provider, such as docker: adds the eval that needs one")
)

func main() {
	flag.Parse()
	if err := serve(*pool); err != nil {
		log.Fatal(err)
	}
}

func serve(pool string) error {
	conn, ctx, err := connection.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := pb.NewWorkerClient(conn).Attach(ctx)
	if err != nil {
		return err
	}
	w := &worker{
		link:     &link{stream: stream, waiting: map[uint64]chan *pb.Answer{}},
		attempts: map[uint64]*attempt{},
	}
	hello := &pb.Hello{Pool: pool, Worker: fmt.Sprint("go-", os.Getpid()), Protocol: 2}
	w.link.post(&pb.WorkerMessage{Body: &pb.WorkerMessage_Hello{Hello: hello}})
	for {
		frame, err := stream.Recv()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return connection.Explain(err, stream.Trailer())
		}
		for _, message := range frame.Messages {
			w.receive(ctx, message)
		}
	}
}

// receive never waits for the eval or the agent, so a ping is answered whatever they do.
func (w *worker) receive(ctx context.Context, message *pb.RunnerMessage) {
	if message.Start != nil {
		w.attempts[message.Attempt] = &attempt{link: w.link, id: message.Attempt, start: message.Start}
	}
	switch body := message.Body.(type) {
	case *pb.RunnerMessage_Answer:
		w.link.deliver(message.Call, body.Answer)
	case *pb.RunnerMessage_Cancel:
		if stop, found := w.running.Load(message.Call); found {
			stop.(context.CancelFunc)()
		}
	case *pb.RunnerMessage_End:
		delete(w.attempts, message.Attempt)
	case *pb.RunnerMessage_Ping:
		w.link.post(&pb.WorkerMessage{Body: &pb.WorkerMessage_Pong{Pong: &pb.Done{}}})
	default:
		if message.Call != 0 {
			ctx, stop := context.WithCancel(ctx)
			w.running.Store(message.Call, stop)
			go w.answer(ctx, stop, message, w.attempts[message.Attempt])
		}
	}
}

// answer gives a call its one result.
func (w *worker) answer(ctx context.Context, stop func(), call *pb.RunnerMessage, t *attempt) {
	defer stop()
	defer w.running.Delete(call.Call)
	result, err := perform(ctx, call, t)
	if err != nil {
		known := runnerError{&pb.Error{Code: "worker-error", Message: err.Error()}}
		errors.As(err, &known)
		result = &pb.Result{Value: &pb.Result_Error{Error: known.said}}
	}
	w.link.post(&pb.WorkerMessage{Attempt: call.Attempt, Call: call.Call, Body: &pb.WorkerMessage_Result{Result: result}})
}

func perform(ctx context.Context, call *pb.RunnerMessage, t *attempt) (*pb.Result, error) {
	switch body := call.Body.(type) {
	case *pb.RunnerMessage_Describe:
		return &pb.Result{Value: &pb.Result_Catalog{Catalog: catalog(*provider)}}, nil
	case *pb.RunnerMessage_Invoke:
		// The catalog declares no hook, so only an eval is ever invoked.
		return &pb.Result{}, evals[t.start.Function](ctx, t, cases[t.start.Case])
	case *pb.RunnerMessage_RunAgent:
		reply, err := agent(ctx, t, body.RunAgent.Send.Message)
		return &pb.Result{Value: &pb.Result_Reply{Reply: reply}}, err
	}
	return nil, fmt.Errorf("this worker does not know the call %T", call.Body)
}
