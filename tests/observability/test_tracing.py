import pytest
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.observability.carriers import as_tenant, tenant
from tests.observability.test_context import TENANT
from tests.sample.tasks import act, actions, batch, fail, note
from tests.support import DAY, HOUR, arm


@pytest.fixture
def spans(settings, monkeypatch):
    """Gives the finished spans of that name."""
    settings.CADENCE = {"TRACING": True, "CONTEXT": TENANT}
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return lambda name: [span for span in exporter.get_finished_spans() if span.name == name]


def within(name):
    return trace.get_tracer("shop").start_as_current_span(name)


def linked(span):
    return [link.context.span_id for link in span.links]


def test_armed_under_a_trace_and_a_tenant_and_run_an_hour_later(timeline, spans):
    inside = []
    actions["a"] = lambda _: inside.extend([trace.get_current_span().context, tenant.get()])
    with within("checkout") as arming, as_tenant("acme"):
        call = arm(act.s("a"))
    with within("sweep") as sweep:
        timeline.advance(HOUR)
        assert (trace.get_current_span(), tenant.get(None)) == (sweep, None)

    (run,) = spans("call act")
    assert inside == [run.context, "acme"]
    assert (linked(run), run.parent) == ([arming.context.span_id], None)
    assert run.links[0].context.trace_id == arming.context.trace_id
    assert run.attributes["cadence.call.id"] == str(call.id)


def test_each_failed_attempt_has_a_span_that_quotes_no_argument(timeline, spans):
    with within("checkout") as arming:
        arm(fail.s("secret"), attempts=2)
    timeline.advance(DAY)
    runs = spans("call fail")
    assert [(linked(run), run.status.is_ok) for run in runs] == [
        ([arming.context.span_id], False)
    ] * 2
    assert "secret" not in runs[0].to_json()


def test_calls_of_different_traces_share_a_batch_that_links_to_each(timeline, spans):
    for label in "ab":
        with within("request"):
            arm(batch.s(label))
    arm(batch.s("untraced"))
    timeline.advance(HOUR)
    (run,) = spans("call batch")
    assert sorted(linked(run)) == sorted(span.context.span_id for span in spans("request"))


def test_celery_s_own_span_is_a_child_of_the_call_s(timeline, spans):
    CeleryInstrumentor().instrument()
    try:
        arm(note.s("a"))
        timeline.advance(HOUR)
    finally:
        CeleryInstrumentor().uninstrument()
    assert spans("run/note")[0].parent.span_id == spans("call note")[0].context.span_id
