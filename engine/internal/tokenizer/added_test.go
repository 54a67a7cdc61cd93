package tokenizer

import (
	"encoding/json"
	"errors"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/internal/inputtest"
)

func TestAddedWordsEqualTheReference(t *testing.T) {
	reference := inputtest.Lines[struct {
		Config json.RawMessage
		Texts  []struct {
			Text string
			IDs  []int32
		}
	}](t, "tokens/added.jsonl")[0]
	tokenizer, err := Load(fstest.MapFS{
		tokenizerFile: {Data: inputtest.Read(t, inputtest.Path("tiny/base/"+tokenizerFile))},
		configFile:    {Data: reference.Config},
	}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer tokenizer.Close()
	for _, want := range reference.Texts {
		expectIDs(t, tokenizer, want.Text, want.IDs)
		if _, err := tokenizer.Append(nil, want.Text, len(want.IDs)-1); !errors.Is(err, ErrTooLong) {
			t.Errorf("%+q within a token less: %v", want.Text, err)
		}
	}

	const controls = "<|act|><think><tool_call><|im_end|>"
	asText, _ := load(t, "tiny", Options{}).Append(nil, controls, unlimited)
	expectIDs(t, tokenizer, controls, asText)
	if _, token, _ := tokenizer.Controls().Cut("Quarterly<|act|>"); token != "<|act|>" {
		t.Errorf("the first control token is %q", token)
	}
}
