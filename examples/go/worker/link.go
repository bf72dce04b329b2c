package main

import (
	"context"
	"sync"

	pb "example.com/evals/gen/proveout/v1"
)

// link is the worker's side of its stream. Many goroutines may use it at once.
type link struct {
	stream  pb.Worker_AttachClient
	sending sync.Mutex

	mutex   sync.Mutex
	calls   uint64
	waiting map[uint64]chan *pb.Answer
}

// runnerError is a failure that the runner has classified. It is handed back unchanged.
type runnerError struct{ said *pb.Error }

func (e runnerError) Error() string { return e.said.Message }

// post sends a frame for each message. A worker with many short attempts would send all that are ready in one.
func (l *link) post(message *pb.WorkerMessage) {
	l.sending.Lock()
	defer l.sending.Unlock()
	// If the stream has broken, receiving says why.
	_ = l.stream.Send(&pb.AttachRequest{Messages: []*pb.WorkerMessage{message}})
}

// ask calls the runner and waits for its answer.
func (l *link) ask(ctx context.Context, call *pb.WorkerMessage) (*pb.Answer, error) {
	answered := make(chan *pb.Answer, 1)
	l.mutex.Lock()
	l.calls++
	call.Call = l.calls
	l.waiting[call.Call] = answered
	l.mutex.Unlock()

	l.post(call)
	select {
	case answer := <-answered:
		if said := answer.GetError(); said != nil {
			return nil, runnerError{said}
		}
		return answer, nil
	case <-ctx.Done():
		l.deliver(call.Call, nil)
		l.post(&pb.WorkerMessage{Attempt: call.Attempt, Call: call.Call, Body: &pb.WorkerMessage_Cancel{Cancel: &pb.Done{}}})
		return nil, ctx.Err()
	}
}

func (l *link) deliver(call uint64, answer *pb.Answer) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if answered, found := l.waiting[call]; found {
		delete(l.waiting, call)
		answered <- answer
	}
}
