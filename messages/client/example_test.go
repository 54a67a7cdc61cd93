package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
)

func Example() {
	conn, err := nats.Connect(brokerURL, nats.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	s1q, err := client.New(conn, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer s1q.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	result, err := s1q.Decide(ctx, &messages.Job{
		State: messages.String("Dialog: 'Leave without saving?' Buttons: Stay, Leave"),
		Questions: []messages.Question{
			messages.Choice("next", "Keep the changes.", messages.Labeled("stay", "Click Stay"), messages.Labeled("leave", "Click Leave")),
			messages.Noul("blocked", "Is a dialog open?"),
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Answer("next").Choice, result.Answer("blocked").Noul > 0.5)
	// Output: stay true
}

// connect is the start of the package's first example.
func connect() (s1q *client.Client, disconnect func()) {
	conn, err := nats.Connect(brokerURL)
	if err != nil {
		log.Fatal(err)
	}
	if s1q, err = client.New(conn, client.Options{}); err != nil {
		log.Fatal(err)
	}
	return s1q, conn.Close
}

func ExampleClient_Episode() {
	s1q, disconnect := connect()
	defer disconnect()

	type page struct {
		URL    string `json:"url"`
		Errors int    `json:"errors"`
	}
	episode := s1q.Episode("checkout-17")
	for _, url := range []string{"/basket", "/payment"} {
		state, err := messages.ValueOf(page{URL: url})
		if err != nil {
			log.Fatal(err)
		}
		result, err := episode.Decide(context.Background(), &messages.Job{
			State:     state,
			Questions: []messages.Question{messages.Score("trouble", "How badly is it going?", "fine", "shaky", "stuck")},
		})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.Meta.Episode, state.Text(), result.Answers[0].Score)
	}
	// Output:
	// checkout-17 {"url": "/basket", "errors": 0} 0
	// checkout-17 {"url": "/payment", "errors": 0} 0
}

func ExampleClient_DecideAll() {
	s1q, disconnect := connect()
	defer disconnect()

	jobs := func(yield func(*messages.Job) bool) {
		for i, screen := range []string{"Order placed", "", "Thank you"} {
			job := &messages.Job{
				Episode:   fmt.Sprint("shopper-", i),
				State:     messages.String(screen),
				Questions: []messages.Question{messages.Noul("done", "Has the order been placed?")},
			}
			if screen == "" {
				job.State = messages.Value{} // the capture failed
			}
			if !yield(job) {
				return
			}
		}
	}
	for outcome := range s1q.DecideAll(context.Background(), jobs, 64) {
		switch {
		case errors.Is(outcome.Err, messages.CodeInvalid):
			fmt.Println(outcome.Job.Episode, outcome.Err)
		case outcome.Err != nil:
			log.Fatal(outcome.Err)
		default:
			fmt.Println(outcome.Job.Episode, outcome.Result.Answer("done").Noul)
		}
	}
	// Output:
	// shopper-0 1
	// shopper-1 invalid: state: must be a string, an object or an array, not null
	// shopper-2 1
}

func ExampleClient_Send() {
	s1q, disconnect := connect()
	defer disconnect()

	response, err := s1q.Send(context.Background(), client.Request{Body: []byte(`{"state": "Saved"}`)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(response.Result.Error.Status(), response.Result.Error.Detail)
	// Output: 422 questions: missing
}
