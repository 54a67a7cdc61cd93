// Package configs holds s1q's settings, with their defaults and checks, and the manifests of
// the pinned models. It is not a public API.
package configs

import "time"

// Settings is the whole schema. A field's key is its name in the YAML file, and gives its flag
// and its variable too: cuda.graphs is --cuda-graphs and S1Q_CUDA_GRAPHS.
//
// The tags are key, help, oneof (the allowed words), and min (a number's least value).
type Settings struct {
	Model          string       `key:"model" help:"a checkpoint folder, the name of a model that s1q pull knows, or demo, which is built in"`
	Adapter        string       `key:"adapter" help:"the model's own adapter: a PEFT folder, or a folder holding text/ and multimodal/"`
	Family         string       `key:"family" help:"the model's prompt format, such as cua-s1 or chat; empty goes by s1q.json, the model's own files or its name"`
	Adapters       string       `key:"adapters" help:"a folder whose subfolders are adapters, each served as a model of that name; it may change while s1q runs"`
	AdapterSlots   int          `key:"adapter_slots" min:"1" help:"room on the device for this many adapters of rank 16 at a time; unless this is given, a small card has less"`
	Aliases        []string     `key:"aliases" help:"other names that a job's model field may give; a name that starts with jev- always means the default model"`
	Kinds          []string     `key:"kinds" oneof:"text image" help:"the kinds of job to answer; empty means all that the model can"`
	Device         Device       `key:"device" help:"auto, cpu, cuda or cuda:N; auto takes the CPU only where there is no GPU"`
	Precision      string       `key:"precision" oneof:"bf16 fp8" help:"the number format of the language model's large products on a GPU; fp8 is faster and less exact, and needs a card that has it"`
	Threads        int          `key:"threads" min:"0" help:"threads of the CPU device; 0 means one for each core"`
	DeviceBytes    Size         `key:"device_bytes" help:"the most of the device's memory that this process may take, so that it can share a card; 0 sets no bound"`
	CacheBytes     Budget       `key:"cache_bytes" help:"device memory for the cache of prompts' starts; auto takes a share of what is free, 0 turns it off"`
	HostCacheBytes Budget       `key:"host_cache_bytes" help:"host memory for the part of that cache that does not fit on the GPU, taken as needed; auto allows half of the host's, divided among its cards, and 0 turns it off"`
	BatchTokens    int          `key:"batch_tokens" min:"0" help:"the most tokens in one pass, a multiple of 64; 0 means 2048 on a GPU and 512 on the CPU"`
	ImagePixels    int          `key:"image_pixels" min:"0" help:"shrink screenshots to this many pixels, for speed; 0 shrinks them only to the model's own limit"`
	Confidence     string       `key:"confidence" oneof:"auto entropy margin" help:"the formula for a choice's confidence; auto takes that of the model's family"`
	Temperature    Temperatures `key:"temperature" help:"replaces the checkpoint's temperatures: a number, or one for some types of question, as in noul=2.8,score=3"`
	ControlTokens  string       `key:"control_tokens" oneof:"text reference" help:"how a job's text that spells a control token is read: text keeps it plain, and reference makes it that token, as Transformers does"`
	Tokenizer      string       `key:"tokenizer" oneof:"auto library go" help:"library is daulet/tokenizers, and go serves only Qwen's and Gemma's tokenizers; auto takes the library where it is linked"`
	SplitPattern   string       `key:"split_pattern" oneof:"reference file" help:"split a Qwen tokenizer's words as the model's family was trained to, or as tokenizer.json says; they differ around combining marks. Families other than cua-s1, decider, kev, d3 and pplx-decider always follow the file"`

	NATS            URLs   `key:"nats" help:"the broker's URL, or several with commas between"`
	NATSCredentials string `key:"nats_credentials" help:"a NATS credentials file"`
	NATSNKey        string `key:"nats_nkey" help:"a file holding an nkey seed"`
	NATSUser        string `key:"nats_user" help:"the user name at the broker"`
	NATSPassword    Secret `key:"nats_password" help:"that user's password"`
	NATSToken       Secret `key:"nats_token" help:"the token that clients give the broker, and that the built-in broker demands"`
	NATSCA          string `key:"nats_ca" help:"a PEM file of the authorities that sign the broker's certificate"`
	NATSCertificate string `key:"nats_certificate" help:"a PEM file with this client's certificate"`
	NATSKey         string `key:"nats_key" help:"a PEM file with that certificate's key"`
	NATSDomain      string `key:"nats_domain" help:"the JetStream domain that has the queue, such as a hub's when the broker is a leaf node"`
	Namespace       string `key:"namespace" help:"the first word of every subject"`
	Team            string `key:"team" help:"the team whose jobs a command sends or cancels on NATS; empty means the default team"`
	Key             Secret `key:"key" help:"the key that a command sends to the gateway at --url"`

	Name   string  `key:"name" help:"this worker's name; empty uses the host's name and the process id"`
	Listen Address `key:"listen" help:"the built-in broker's address"`
	Store  string  `key:"store" help:"the built-in broker's data folder; empty means s1q/store under $XDG_STATE_HOME or ~/.local/state"`
	HTTP   Address `key:"http" help:"where a gateway serves its API, or a worker its health checks and metrics; a worker's default port is 9464"`

	Record      string `key:"record" help:"a file to which the gateway writes every valid job and its result, users' screens included"`
	RecordBytes Size   `key:"record_bytes" min:"1" help:"the size at which that file is renamed with a number, and a new one begun"`
	RecordFiles int    `key:"record_files" min:"0" help:"the most files that a recording keeps, past which the oldest is deleted with its feedback; 0 keeps all"`

	Log     Log     `key:"log"`
	CUDA    CUDA    `key:"cuda"`
	Broker  Broker  `key:"broker"`
	Queue   Queue   `key:"queue"`
	Worker  Worker  `key:"worker"`
	Gateway Gateway `key:"gateway"`
	Limits  Limits  `key:"limits"`

	// sources maps the key of each setting that was given to where it was given.
	sources map[string]string
}

// Log shapes what goes to standard error.
type Log struct {
	Level  string `key:"level" oneof:"debug info warn error" help:"the least level that is logged"`
	Format string `key:"format" oneof:"auto console json" help:"auto is console on a terminal and json elsewhere"`
}

// CUDA applies to the CUDA device alone.
type CUDA struct {
	AdapterMode string `key:"adapter_mode" oneof:"auto merged separate" help:"merged adds an adapter into the weights, which is fastest; separate is closer to PEFT and takes less memory; auto is separate with a folder of adapters or on a small card"`
	Graphs      bool   `key:"graphs" help:"replay passes from CUDA Graphs"`
	Portable    bool   `key:"portable" help:"use the kernels for other cards on Hopper too"`
	Library     string `key:"library" help:"the path of libs1q_cuda.so; empty looks beside the binary and in ../lib"`
	Selections  string `key:"selections" help:"the folder of saved matrix algorithm selections; empty means s1q/selections under $XDG_CACHE_HOME or ~/.cache"`
}

// Queue shapes the streams. Those of its settings that are not given keep the values that the
// broker has, so the defaults apply only to a new queue.
type Queue struct {
	Replicas    int           `key:"replicas" min:"0" help:"copies of each stream; 0 means 3 on a cluster and 1 elsewhere"`
	Partitions  int           `key:"partitions" min:"1" help:"partitions of each live job stream, at most 1000; a bulk stream has a quarter as many, and neither can change later"`
	MaxJobs     int           `key:"max_jobs" min:"1" help:"the most jobs in each job stream, beyond which a publish is refused as overloaded"`
	MaxBytes    Size          `key:"max_bytes" min:"1" help:"the most bytes in each job stream, and in each store of large bodies; unless this is given, a small account gets less"`
	AckWait     time.Duration `key:"ack_wait" min:"100ms" help:"how long a silent worker keeps a job before another gets it"`
	ResultTTL   time.Duration `key:"result_ttl" min:"1s" help:"how long a result stays stored"`
	ResultBytes Size          `key:"result_bytes" help:"the most bytes of results, and of dead letters, past which the oldest go; unless this is given, a small account gets less"`
}

// Worker shapes how jobs are taken and given back.
type Worker struct {
	ReplyPrefixes []string      `key:"reply_prefixes" help:"the subjects under which a job may ask for its result; never list one such as $JS, whose messages are commands"`
	OwnerOnly     bool          `key:"owner_only" help:"never take jobs from another worker's partitions"`
	DrainTimeout  time.Duration `key:"drain_timeout" min:"1ms" help:"how long a drain may take before held jobs are handed back"`
	HangTimeout   time.Duration `key:"hang_timeout" min:"0" help:"how long one call to the device may take before it counts as hung; 0 means 30s on a GPU and 30m on a CPU"`
	MaxJobAge     time.Duration `key:"max_job_age" min:"1ms" help:"how long a job may wait in the queue before it gets deadline_exceeded; keep it under a week, for which large bodies are kept"`
}

// Broker applies to the embedded broker alone.
type Broker struct {
	Config     string `key:"config" help:"a nats-server configuration file, for clusters, TLS and permissions; where it sets them, it overrides listen, store and sync_always"`
	SyncAlways bool   `key:"sync_always" help:"write every message to the disk before acknowledging it, so that a power cut loses no job; false syncs every two minutes"`
}

// Gateway shapes the HTTP API.
type Gateway struct {
	Keys        Secrets       `key:"keys" help:"bearer keys or their digests, each a team of its own; requests for /v1, /decide and /metrics must then carry one"`
	Teams       string        `key:"teams" help:"a YAML file of teams, with their keys, shares and bounds; it is read again when it changes, and on SIGHUP"`
	AccessLog   string        `key:"access_log" help:"a file to which the gateway adds a JSON line for each request, with its team; - means standard output"`
	AllowOpen   bool          `key:"allow_open" help:"listen beyond loopback without keys"`
	MaxRequests int           `key:"max_requests" min:"1" help:"the most requests in flight, of all teams together; half of them may be bulk"`
	Timeout     time.Duration `key:"timeout" min:"1ms" help:"how long a request waits for its result before it gets 504"`
}

// HasKeys reports whether requests must carry a key.
func (g Gateway) HasKeys() bool { return len(g.Keys) > 0 || g.Teams != "" }

// Limits bounds one job.
type Limits struct {
	TextBody     Size `key:"text_body" min:"1" help:"the largest text job"`
	ImageBody    Size `key:"image_body" min:"1" help:"the largest job with pictures"`
	Pixels       int  `key:"pixels" min:"1" help:"the most pixels in a picture"`
	Questions    int  `key:"questions" min:"1" help:"the most questions in a job"`
	PromptTokens int  `key:"prompt_tokens" min:"1" help:"the most tokens in one prompt"`
	JobTokens    int  `key:"job_tokens" min:"1" help:"the most tokens in all of a job's prompts"`
	Nesting      int  `key:"nesting" min:"1" help:"the most levels of objects and arrays in a job"`
	Result       Size `key:"result" min:"1" help:"the largest result"`
}

// Defaults returns the settings that hold when nothing is given.
func Defaults() *Settings {
	return &Settings{
		Model:          "cua-s1-4b-0.2",
		Aliases:        []string{"jev-latest"},
		AdapterSlots:   32,
		Device:         Device{Kind: "auto"},
		Precision:      "bf16",
		CacheBytes:     Budget{Auto: true},
		HostCacheBytes: Budget{Auto: true},
		Confidence:     "auto",
		ControlTokens:  "text",
		Tokenizer:      "auto",
		SplitPattern:   "reference",
		NATS:           "nats://127.0.0.1:4222",
		Namespace:      "s1q",
		Listen:         "127.0.0.1:4222",
		HTTP:           "127.0.0.1:8080",
		RecordBytes:    1 << 30,
		Log:            Log{Level: "info", Format: "auto"},
		CUDA:           CUDA{AdapterMode: "auto", Graphs: true},
		Broker:         Broker{SyncAlways: true},
		Queue:          Queue{Partitions: 64, MaxJobs: 100_000, MaxBytes: 1 << 30, AckWait: 4 * time.Second, ResultTTL: 168 * time.Hour, ResultBytes: 2 << 30},
		Worker:         Worker{ReplyPrefixes: []string{"_INBOX.", "s1q.reply."}, DrainTimeout: 30 * time.Second, MaxJobAge: 24 * time.Hour},
		Gateway:        Gateway{MaxRequests: 1024, Timeout: time.Minute},
		Limits: Limits{
			TextBody: 4 << 20, ImageBody: 24 << 20, Pixels: 1 << 26, Questions: 400,
			PromptTokens: 32768, JobTokens: 1 << 20, Nesting: 256, Result: 960 << 10,
		},
	}
}

// AdapterMode is the GPU's mode. It is auto only where the card's memory decides.
func (s *Settings) AdapterMode() string {
	if s.Adapters != "" && s.CUDA.AdapterMode == "auto" {
		return "separate"
	}
	return s.CUDA.AdapterMode
}

// Given reports whether a flag, a variable or the file set this key.
func (s *Settings) Given(key string) bool {
	return s.sources[key] != ""
}
