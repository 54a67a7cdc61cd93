package messages

import (
	"bytes"
	"slices"
)

// The words with which OpenAI, Anthropic, MCP, Ollama and TypeSafe wrap a picture's data.
var (
	// pictureKeys are the state's own fields that may hold pictures.
	pictureKeys = []string{"image", "images", "screenshot", "image_url"}
	// pictureTypes are the types of an image part, and sourceTypes those of the source in one.
	pictureTypes = []string{"image", "image_url", "input_image", "computer_screenshot"}
	sourceTypes  = []string{"base64", "url", "file"}
	// dataKeys hold a part's data, and wrapperKeys say nothing that the model needs.
	dataKeys    = []string{"data", "data_base64", "url", "image", "image_url", "source", "file_id"}
	wrapperKeys = []string{"type", "format", "detail", "mimeType", "mime_type", "mediaType", "media_type", "content_type", "cache_control", "annotations", "_meta"}
)

// A state is read once, from the inside out. Whether a string that spells a picture is meant as
// one shows only when the objects around it have ended, so each is noted and leaves a mark in the
// text. resolvePlaceholders turns the mark into the picture's name, or back into the string.

// content says what a value in the state turned out to be.
type content struct {
	// onlyPictures: it has noted pictures, and nothing else but their wrapping.
	onlyPictures bool
	// isSource: it is an object with one of the sourceTypes.
	isSource bool
	// address is a URL or a file name that stands where a picture's data might.
	address []byte
}

func (d *jobDecoder) state(t token) Value {
	switch {
	case t.shape == shapeObject, t.shape == shapeArray:
		text, _ := d.spellState(nil, t, "", 0)
		if text[0] == '"' { // the whole state was one image part
			return String("")
		}
		return Value{shape: t.shape, text: string(text)}
	case isPicture(t):
		d.pictures[d.note("state", t)].shown = true
		return String("")
	case t.shape != shapeString && t.shape != shapeNull:
		d.reject("state: must be a string, an object or an array, not %s", t.shape)
	}
	return d.value(t)
}

func isPicture(t token) bool {
	return t.shape == shapeBinary && hasPictureSignature(t.data) || t.shape == shapeString && spellsPicture(t.data)
}

// spellState is spell for a value that lies under key, depth levels into the state.
func (d *jobDecoder) spellState(out []byte, t token, key string, depth int) ([]byte, content) {
	switch {
	case t.shape == shapeObject:
		return d.spellStateObject(out, t, depth)
	case t.shape == shapeArray:
		return d.spellStateArray(out, t, key, depth)
	case isPicture(t), depth == 1 && key == "image" && (t.shape == shapeBinary || t.shape == shapeString && isDataURL(t.data)):
		return appendQuoted(out, d.mark(d.note(d.field(), t))), content{onlyPictures: true}
	case t.shape == shapeString && (slices.Contains(pictureKeys, key) || slices.Contains(dataKeys, key)) && aboutAddress(t.data) != "":
		return d.spell(out, t), content{address: bytes.Clone(t.data)}
	default:
		return d.spell(out, t), content{}
	}
}

func (d *jobDecoder) spellStateArray(out []byte, array token, key string, depth int) ([]byte, content) {
	var whole content
	out = append(out, '[')
	d.members(array, func(index int) {
		first, t := len(d.pictures), d.next()
		var member content
		out, member = d.spellState(out, t, key, depth+1)
		out = append(out, ", "...)
		whole.onlyPictures = member.onlyPictures && (index == 0 || whole.onlyPictures)
		if member.address != nil {
			whole.address = member.address
		}
		if depth == 0 && member.onlyPictures && t.shape != shapeObject {
			d.show(first, len(d.pictures))
		}
	})
	return closeWith(out, ']'), whole
}

// stateObject gathers what decides, at an object's end, whether it is an image part or a chat message.
type stateObject struct {
	content
	pictureType    string // its type, if that is one of the pictureTypes
	fields         int
	hasOtherFields bool // beside dataKeys and wrapperKeys
	hasData        bool // one of the dataKeys
	hasSource      bool
	hasMediaType   bool
	isMessage      bool
	data, images   [2]int // the ranges of the pictures noted under a data key, and under "images"
}

func (d *jobDecoder) spellStateObject(out []byte, object token, depth int) ([]byte, content) {
	var o stateObject
	start := len(out)
	out = append(out, '{')
	d.fields(object, func(key string) {
		fieldStart, first, t := len(out), len(d.pictures), d.next()
		o.readKey(key, t)
		var member content
		out, member = d.spellState(append(appendQuoted(out, key), ": "...), t, key, depth+1)
		out = append(out, ", "...)
		o.readMember(key, member, [2]int{first, len(d.pictures)})
		if depth == 0 && slices.Contains(pictureKeys, key) && d.ownField(key, member, first) {
			out = out[:fieldStart]
		}
	})
	out = closeWith(out, '}')
	if o.isMessage {
		d.show(o.images[0], o.images[1])
	}
	hasPicture := o.data[1] > o.data[0]
	o.onlyPictures = hasPicture && !o.hasOtherFields
	switch {
	case hasPicture && (o.isPart() || o.pictureType != "" && o.onlyPictures):
		d.show(o.data[0], o.data[1])
		if o.onlyPictures && o.data[1] == o.data[0]+1 {
			out = appendQuoted(out[:start], d.mark(o.data[0]))
		}
	case !hasPicture && o.pictureType != "" && o.hasData:
		d.partWithoutPicture(&o)
	}
	if depth == 0 {
		d.stateFields = o.fields
	}
	return out, o.content
}

func (o *stateObject) readKey(key string, t token) {
	o.fields++
	switch key {
	case "type":
		if i := slices.Index(pictureTypes, string(t.data)); i >= 0 {
			o.pictureType = pictureTypes[i]
		}
		o.isSource = slices.Contains(sourceTypes, string(t.data))
	case "role":
		o.isMessage = slices.Contains([]string{"user", "assistant", "system", "tool"}, string(t.data))
	case "mimeType", "mime_type", "mediaType", "media_type":
		o.hasMediaType = true
	}
}

func (o *stateObject) readMember(key string, member content, noted [2]int) {
	switch {
	case slices.Contains(dataKeys, key):
		o.hasData, o.hasSource = true, o.hasSource || member.isSource
		if member.onlyPictures && o.data[1] == 0 {
			o.data = noted
		} else if member.onlyPictures {
			o.data[1] = noted[1]
		}
		if member.address != nil {
			o.address = member.address
		}
	case key == "images" && member.onlyPictures:
		o.images, o.hasOtherFields = noted, true
	case !slices.Contains(wrapperKeys, key):
		o.hasOtherFields = true
	}
}

// ownField shows the pictures under one of the state's pictureKeys. It reports whether they were
// all that the field held, in which case it leaves the state.
func (d *jobDecoder) ownField(key string, member content, first int) bool {
	d.show(first, len(d.pictures))
	switch {
	case member.address != nil:
		d.warn("state.%s: read as text, not as a picture; %s", key, aboutAddress(member.address))
		d.lackingPicture = "state." + key + ": " + pictureWanted(member.address)
	case key == "image":
		d.lackingPicture = "state.image: " + pictureWanted(nil)
	}
	return member.onlyPictures
}

// isPart reports whether the object can only be meant as a picture. A node of an accessibility tree
// may have the type "image" too.
func (o *stateObject) isPart() bool {
	return o.pictureType != "" && (o.pictureType != "image" || o.hasSource || o.hasMediaType)
}

func (d *jobDecoder) partWithoutPicture(o *stateObject) {
	switch {
	case o.isPart() && !o.hasOtherFields:
		d.fail(CodeInvalid, "an image part's data %s", pictureWanted(o.address))
	case o.address != nil && (o.isPart() || !o.hasOtherFields):
		d.warn("%s: an image part was read as text; %s", d.field(), aboutAddress(o.address))
	}
}

// show has the model see the noted pictures from first up to end.
func (d *jobDecoder) show(first, end int) {
	for i := first; i < end; i++ {
		d.pictures[i].shown = true
	}
}
