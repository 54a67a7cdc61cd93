package messages_test

import (
	"encoding/base64"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
)

// The decoder reads no more of a file than its signature. These spell "+" and "/" in base64.
var files = map[rune]string{
	'A': "\x89PNG\r\n\x1a\n" + strings.Repeat("\xfb\xff\xfe", 100),
	'B': "\xff\xd8\xff\xe0" + strings.Repeat("\xff", 300),
	'C': "RIFF\x00\x00\x00\x00WEBPVP8 ",
}

// withFiles spells $A as the file A in base64, $urlA as its data URL, and $safeA as URL-safe base64.
func withFiles(text string) string {
	var pairs []string
	for name, file := range files {
		plain := base64.StdEncoding.EncodeToString([]byte(file))
		pairs = append(pairs, "$"+string(name), plain, "$url"+string(name), "data:image/png;base64,"+plain,
			"$safe"+string(name), base64.RawURLEncoding.EncodeToString([]byte(file)),
			"$escaped"+string(name), strings.ReplaceAll(plain, "/", `\/`))
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func withFields(fields string) string { return withFiles(`{` + fields + `,` + oneQuestion + `}`) }

// asMessagePack carries a JSON body over as it is, by way of a job's state.
func asMessagePack(t testing.TB, body string) string {
	packed := mustEncode(t, &messages.Job{State: mustValue(t, body)}, messages.MessagePack)
	return strings.TrimSuffix(strings.TrimPrefix(string(packed), "\x82\xa5state"), "\xa9questions\x80")
}

var pictureShapes = []struct{ fields, pictures, left string }{
	{`"state":"Open.","images":["$A","$urlB"]`, "AB", "Open."},
	{`"image":"$urlA","state":{"a":1}`, "A", `{"a": 1}`},
	{`"images":[{"url":"$urlA"},{"data":"$B"}]`, "AB", ""},
	{`"state":"","images":"$safeB"`, "B", ""},
	{`"state":{},"image":"$C"`, "C", ""},
	{`"state":{"items":[]},"image":"$C"`, "C", `{"items": []}`},
	{`"state":"Open.","images":[],"image":null,"assets":null`, "", "Open."},

	{`"state":"<image:1>\n","media":[{"type":"image","data":"$urlA"}]`, "A", ""},
	{`"state":"See <image:1>.","media":[{"type":"image","data":"$urlA"}]`, "A", "See the image."},
	{`"image":"$B","state":"See <image:1>.","media":[{"type":"image","data":"$urlA"}]`, "BA", "See image 2."},
	{`"state":{"screen":"x"},"assets":{"x":{"type":"image","format":"png","data_base64":"$A"}}`, "A", ""},
	{`"state":{"image":"x"},"assets":{"x":{"data_base64":"$A"}}`, "A", ""},
	{`"state":["x","x2"],"assets":{"x":{"data_base64":"$A"},"x2":{"data_base64":"$B"}}`, "AB", ""},
	{`"state":["x2","x"],"assets":{"x":{"data_base64":"$A"},"x2":{"data_base64":"$B"}}`, "AB", `["image 2", "image 1"]`},
	{`"assets":{"x":"$A","y":"$B"},"state":{"before":"x","after":"y"}`, "AB", `{"before": "image 1", "after": "image 2"}`},
	{`"state":{"n":"\n n","k":null},"assets":{"n":"$A"}`, "A", `{"n": "\n the image", "k": null}`},

	{`"state":"$urlA"`, "A", ""},
	{`"state":"$B"`, "B", ""},
	{`"state":{"image":"$safeA"}`, "A", ""},
	{`"state":{"image":"data:image/png;base64,$safeA"}`, "A", ""},
	{`"state":{"screenshot":"$escapedA","title":"a\/b"}`, "A", `{"title": "a/b"}`},
	{`"state":{"text":"Open.","image_url":{"url":"$urlA","detail":"high"}}`, "A", `{"text": "Open."}`},
	{`"state":{"a":1,"images":["$A","$B"],"screenshot":"$C","z":2}`, "ABC", `{"a": 1, "z": 2}`},
	{`"state":{"screenshot":{"data":"$A","width":8}}`, "A", `{"screenshot": {"data": "the image", "width": 8}}`},
	{`"state":["Open.","$urlA"]`, "A", `["Open.", "the image"]`},

	{`"state":{"type":"image_url","image_url":{"url":"$urlA"}}`, "A", ""},
	{`"state":{"data":"$A","type":"image","mimeType":"image/png"}`, "A", ""},
	{`"state":[{"type":"input_image","image_url":"$urlA"},{"data":"$B","mimeType":"image/jpeg","type":"image"}]`, "AB", ""},
	{`"state":[{"source":{"type":"base64","media_type":"image/png","data":"$A"},"type":"image"}]`, "A", ""},
	{`"state":{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"$urlA"}}]}]}`, "A", ""},
	{`"state":[{"type":"text","text":"Open."},{"type":"image","image":"$A"}]`, "A", `[{"type": "text", "text": "Open."}, "the image"]`},
	{`"state":[{"role":"user","content":"Open.","images":["$A"]}]`, "A", `[{"role": "user", "content": "Open.", "images": ["the image"]}]`},
	{`"state":[{"type":"image","data":"$A","mimeType":"image/png","caption":"Cart"}]`, "A", `[{"type": "image", "data": "the image", "mimeType": "image/png", "caption": "Cart"}]`},

	{`"state":{"image":"nginx:latest","ports":[80]}`, "", `{"image": "nginx:latest", "ports": [80]}`},
	{`"state":{"screenshot":"A dialog is open."}`, "", `{"screenshot": "A dialog is open."}`},
	{`"state":[{"type":"image","name":"Logo","url":"https://example.com/a.png"}]`, "", `[{"type": "image", "name": "Logo", "url": "https://example.com/a.png"}]`},
	{`"state":[{"type":"image","name":"Logo","url":"$urlC"}]`, "", `[{"type": "image", "name": "Logo", "url": "$urlC"}]`},
	{`"state":{"page":{"icon":"$urlC"},"image":"$A"}`, "A", `{"page": {"icon": "$urlC"}}`},
	{`"state":"data: 3 rows, 2 columns, none selected"`, "", "data: 3 rows, 2 columns, none selected"},
}

func TestPicturesInEveryShape(t *testing.T) {
	for _, shape := range pictureShapes {
		var want [][]byte
		for _, name := range shape.pictures {
			want = append(want, []byte(files[name]))
		}
		body := withFields(shape.fields)
		for _, body := range []string{body, asMessagePack(t, body)} {
			job := mustDecode(t, body)
			if !reflect.DeepEqual(job.Images(), want) || job.State.Text() != withFiles(shape.left) || job.State.IsNull() != (shape.left == "") {
				t.Errorf("%s\ngot %d pictures and the state %.200s\nwant %s and %s", shape.fields, len(job.Images()), job.State.Text(), shape.pictures, shape.left)
			}
			if len(job.Warnings) > 0 {
				t.Errorf("%s: %q", shape.fields, job.Warnings)
			}
			checkAnyBody(t, []byte(body), messages.DetectEncoding("", []byte(body)))
		}
	}
}

func TestPicturesAsBytes(t *testing.T) {
	binary := "\xc4\x10" + files['C']
	for _, state := range []string{binary, "\x81\xaascreenshot" + binary, "\x91\x82\xa4type\xa5image\xa4data" + binary} {
		if job := mustDecode(t, packedState(state)); string(job.Image) != files['C'] || !job.State.IsNull() {
			t.Errorf("%q: %+v", state, job)
		}
	}
}

func TestPlaceholdersInQuestions(t *testing.T) {
	job := mustDecode(t, withFiles(`{"state":"Two shots.","assets":{"<a>":"$A","<b>":"$B"},"questions":{"q":{"type":"choice",
		"instructions":{"goal":"Is <a> newer?"},"criteria":{"<a>":null,"other":"No, <b> is","none":null}}}}`))
	question := job.Questions[0]
	got := []string{question.Instructions.Text(), question.Options[0].Key, question.Options[0].Text(), question.Options[1].Text(), question.Options[2].Text()}
	if want := []string{`{"goal": "Is image 1 newer?"}`, "<a>", "image 1", "No, image 2 is", "none"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPicturesThatCannotBeShownAreRefused(t *testing.T) {
	checkRejections(t, messages.CodeInvalid, []rejection{
		{withFields(`"state":"s","images":["https://example.com/a.png"]`), "images[0]: must be a data URL"},
		{withFields(`"state":"s","image":"shot.png"`), "only s1q submit, decide and eval read picture files"},
		{withFields(`"state":{"screenshot":"shot.PNG"}`), "state.screenshot: must be a data URL"},
		{withFields(`"state":{"image_url":{"url":"https://example.com/a"}}`), "never fetches a URL"},
		{withFields(`"state":"s","images":[null]`), "images[0]: must hold the data of one picture"},
		{withFields(`"state":"s","images":["$A!"]`), "illegal base64"},
		{withFields(`"state":"s","media":[{"type":"audio","data":"$urlA"}]`), `media[0].type: s1q reads only "image", not "audio"`},
		{withFields(`"state":"s","assets":["$A"]`), "assets: must be an object"},
		{withFields(`"state":"s","assets":{" ":"$A"}`), "must not be blank"},
		{withFields(`"state":"s","assets":{"x":{"part":"asset-0"}}`), `no part called "asset-0"`},
		{withFields(`"images":["$A","$A","$A","$A","$A"]`), "at most 4 pictures"},
		{withFields(`"state":["$A","$A"],"images":["$A","$A","$A"]`), "at most 4 pictures"},
		{withFields(`"state":["$A",{"type":"image_url","image_url":{"url":"https://example.com/a.png"}}]`), "never fetches a URL"},
		{withFields(`"state":[{"type":"image","source":{"type":"file","file_id":"f1"}}]`), "an image part's data must be"},
		{withFields(`"state":[{"type":"image","data":"bm90IGEgcGljdHVyZQ==","mimeType":"image/png"}]`), "an image part's data must be"},
		{packedState("\x81\xa4logo\xc4\x10" + files['C']), "state.logo: binary data is only allowed"},
	})
}

func TestParts(t *testing.T) {
	body := []byte(withFields(`"state":"x and y","assets":{"x":{"part":"two","data_base64":"ignored"},"y":{"type":"image","part":"one"}}`))
	parts := map[string][]byte{"one": []byte("first"), "two": []byte("second")}
	job, err := messages.DecodeJobWithParts(body, messages.JSON, messages.DefaultLimits(), parts)
	if err != nil || string(job.Image) != "second" || string(job.MoreImages[0]) != "first" || job.State.Text() != "image 1 and image 2" {
		t.Fatalf("%+v, %v", job, err)
	}
	parts["three"] = []byte("third")
	if _, err := messages.DecodeJobWithParts(body, messages.JSON, messages.DefaultLimits(), parts); !errors.Is(err, messages.CodeInvalid) || !strings.Contains(err.Error(), `"three"`) {
		t.Errorf("a part that no asset names: %v", err)
	}
}

func TestWarnings(t *testing.T) {
	for body, want := range map[string]string{
		withQuestion(`{"type":"noul","instruction":"Saved?"}`):                                    `questions.q.instruction: unknown field, ignored; did you mean "instructions"?`,
		withQuestion(`{"type":"noul","x_elements":{"true":{"role":"r","action":"a","entty":1}}}`): `questions.q.x_elements.true.entty: unknown field, ignored; did you mean "entity"?`,
		withQuestion(withFiles(`{"type":"noul","instructions":"Like ![it]($urlB)?"}`)):            "questions.q.instructions: a data URL or a picture in base64 was read as text",
		withFields(`"state":"s","Episode":"e"`):                                                   `Episode: unknown field, ignored; did you mean "x_episode"?`,
		withFields(`"state":"s","x_expected":{},"a\nb":1`):                                        `"a\nb": unknown field, ignored`,
		withFields(`"state":"s","image":""`):                                                      "image: empty",
		withFields(`"state":{"page":{"shot":"$A"}}`):                                              "state: a data URL or a picture in base64 was read as text",
		withFields(`"state":"data:application/pdf;base64,` + strings.Repeat("QUJD", 100) + `"`):   "state: a data URL",
		withFields(`"state":{"title":"Cart","screenshot":"https://example.com/a"}`):               "state.screenshot: read as text, not as a picture; s1q never fetches a URL",
		withFields(`"state":[{"type":"image","image":"shot.png"}]`):                               "state: an image part was read as text",
		withFields(`"state":"See <image:2>","media":["$A"]`):                                      "state: <image:2> was read as text",
	} {
		if got := mustDecode(t, body).Warnings; len(got) != 1 || !strings.HasPrefix(got[0], want) {
			t.Errorf("%.100s\ngot  %q\nwant %s…", body, got, want)
		}
	}
	if got := mustDecode(t, withFields(`"state":"s",`+numbered(1000, `"field%d":1`))).Warnings; len(got) != 17 || got[16] != "and 984 more" {
		t.Errorf("many: %q", got)
	}
	if job, err := decode(`{"state":"s","question":{}}`); err == nil || len(job.Warnings) != 1 || !strings.Contains(job.Warnings[0], `"questions"`) {
		t.Errorf("with an error: %+v, %v", job, err)
	}
}

// FuzzPictures holds that no mark of the decoder's reaches the model: being random, one would
// make two readings differ.
func FuzzPictures(f *testing.F) {
	for _, shape := range pictureShapes {
		f.Add(shape.fields)
	}
	f.Fuzz(func(t *testing.T, fields string) {
		job, err := decode(withFields(fields))
		if err != nil {
			return
		}
		if again := mustDecode(t, withFields(fields)); !reflect.DeepEqual(job, again) || len(job.Images()) > messages.MaxImages {
			t.Fatalf("first %+v\nagain %+v", job, again)
		}
		checkAnyBody(t, []byte(withFields(fields)), messages.JSON)
	})
}
