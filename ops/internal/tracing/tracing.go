// Package tracing exports OpenTelemetry spans of the gateway's requests and the workers' jobs.
// No span holds any of a job's content, nor an error's detail, which may quote it.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// Tracer makes spans, and exports them in the background. Those that find its buffer full are dropped.
type Tracer struct {
	provider *sdk.TracerProvider
	spans    trace.Tracer
}

// FromEnvironment returns nil unless the OTEL_* variables ask for traces. They are often set for a
// whole cluster, so one that cannot be followed gives a warning and does not stop the service.
func FromEnvironment(version string, log zerolog.Logger) *Tracer {
	ctx := context.Background()
	quiet := log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { quiet.Warn().Err(err).Msg("tracing has a fault") }))
	exporter, err := exporterAskedFor(ctx)
	if err != nil {
		log.Warn().Err(err).Msg("tracing is off")
	}
	if err != nil || exporter == nil {
		return nil
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(),
		resource.WithAttributes(attribute.String("service.name", "s1q"), attribute.String("service.version", version)), resource.WithFromEnv())
	if err != nil {
		otel.Handle(err) // the rest of the resource is still good
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))
	log.Info().Msg("exporting traces")
	return &Tracer{provider, provider.Tracer("s1q")}
}

func exporterAskedFor(ctx context.Context) (sdk.SpanExporter, error) {
	word := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	otlp := func(name string) string {
		return cmp.Or(word("OTEL_EXPORTER_OTLP_TRACES_"+name), word("OTEL_EXPORTER_OTLP_"+name))
	}
	switch exporter, protocol := word("OTEL_TRACES_EXPORTER"), otlp("PROTOCOL"); {
	case word("OTEL_SDK_DISABLED") == "true", exporter == "none", exporter == "" && otlp("ENDPOINT") == "":
		return nil, nil
	case exporter != "" && !strings.Contains(exporter, "otlp"):
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and s1q has only otlp", exporter)
	case protocol == "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return otlptracehttp.New(ctx)
	}
}

// Close exports what is left, if the collector takes it within a second.
func (t *Tracer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}
