package gateway

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/ops/internal/cuadriver"
)

// protocol reads one kind of request. With an error, the order holds what is known by then.
type protocol func(r *http.Request, body []byte, limits messages.Limits) (order, error)

// order is a request as the queue takes it, and the way back.
type order struct {
	job      *messages.Job
	body     []byte
	encoding messages.Encoding // of body
	replyIn  messages.Encoding
	reply    func(*client.Response) (status int, body []byte)
}

func statusOf(result *messages.Result) int {
	if result.Error != nil {
		return result.Error.Status()
	}
	return http.StatusOK
}

func replyAsItCame(response *client.Response) (int, []byte) {
	return statusOf(response.Result), response.Body
}

// readSystemOne passes a body on as it came. It is decoded here to find its subject.
func readSystemOne(r *http.Request, body []byte, limits messages.Limits) (order, error) {
	contentType := r.Header.Get("Content-Type")
	if mediaType, parameters, _ := mime.ParseMediaType(contentType); mediaType == "multipart/form-data" {
		return readMultipart(body, parameters["boundary"], limits)
	}
	encoding := messages.DetectEncoding(contentType, body)
	job, err := messages.DecodeJob(body, encoding, limits)
	return order{job: job, body: body, encoding: encoding, replyIn: encoding, reply: replyAsItCame}, err
}

// readMultipart makes one body of a job and the files of its assets. That is MessagePack, in which
// the files do not grow.
func readMultipart(body []byte, boundary string, limits messages.Limits) (order, error) {
	const jobPart = "request"
	parts, err := splitParts(body, boundary)
	if err != nil {
		return order{}, explained(err, "it is not valid multipart/form-data")
	}
	request, found := parts[jobPart]
	if !found {
		return order{}, messages.Errorf(messages.CodeMalformed, "body: a multipart request needs the job in a part called %q", jobPart)
	}
	delete(parts, jobPart)
	o := order{encoding: messages.MessagePack, replyIn: messages.DetectEncoding("", request)}
	if o.job, err = messages.DecodeJobWithParts(request, o.replyIn, limits, parts); err != nil {
		return o, err
	}
	o.reply = func(response *client.Response) (int, []byte) {
		response.Result.Warn(o.job.Warnings...) // the worker never saw the fields that they are about
		return statusOf(response.Result), response.Result.Encode(o.replyIn)
	}
	o.body, err = o.job.Encode(o.encoding)
	return o, err
}

func splitParts(body []byte, boundary string) (map[string][]byte, error) {
	reader, parts := multipart.NewReader(bytes.NewReader(body), boundary), map[string][]byte{}
	for {
		part, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short gives an error that wraps it
			return parts, nil
		} else if err != nil {
			return nil, err
		}
		if len(parts) > messages.MaxImages {
			return nil, messages.Errorf(messages.CodeInvalid, "assets: a job takes at most %d pictures", messages.MaxImages)
		}
		if _, repeated := parts[part.FormName()]; repeated {
			return nil, errors.New("two parts have the same name")
		}
		if parts[part.FormName()], err = io.ReadAll(part); err != nil {
			return nil, err
		}
	}
}

// readCuaDriver takes the model from the URL, which is all that Cua Driver lets its user set.
func readCuaDriver(r *http.Request, body []byte, limits messages.Limits) (order, error) {
	if len(body) > limits.TextBytes {
		return order{}, messages.Errorf(messages.CodeTooLarge, "body: over the limit of %d bytes (limits.text_body)", limits.TextBytes)
	}
	step, err := cuadriver.Decode(body)
	if err != nil {
		return order{}, err
	}
	o := order{job: step.Job()}
	o.job.Model = r.URL.Query().Get("model")
	o.reply = func(response *client.Response) (int, []byte) {
		if failure := response.Result.Error; failure != nil && failure.Code != messages.CodeFailed {
			return replyAsItCame(response)
		}
		return http.StatusOK, step.Reply(response.Result)
	}
	o.body, err = o.job.Encode(messages.JSON)
	return o, err
}
