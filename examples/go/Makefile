# Needs Go, buf, protoc-gen-go and protoc-gen-go-grpc. Uses Debian's gRPC packages where they are installed.
BUF ?= $(or $(wildcard ../../.venv/bin/buf),buf)
DEBIAN ?= $(wildcard /usr/share/gocode/src/google.golang.org/grpc)

.PHONY: build
build:
	$(BUF) generate
ifeq ($(DEBIAN),)
	go mod tidy
	go build -o bin/ ./client ./worker
else
	gopath=$$(mktemp -d) && trap 'rm -r $$gopath' EXIT && \
		mkdir -p $$gopath/src/example.com && ln -s "$(CURDIR)" $$gopath/src/example.com/evals && \
		GO111MODULE=off GOPATH=$$gopath:/usr/share/gocode \
		go build -trimpath -o bin/ example.com/evals/client example.com/evals/worker
endif
