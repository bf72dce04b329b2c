use proveout_core::spans::{self, Batch, Compression, Error, Format, Kind, Mapping, Pool};
use serde_json::{Value as Json, json};

fn span(trace: u8, id: u64, parent: u64, operation: &str) -> Json {
    json!({
        "traceId": format!("{trace:02x}").repeat(16),
        "spanId": format!("{id:016x}"),
        "parentSpanId": format!("{parent:016x}"),
        "startTimeUnixNano": id,
        "attributes": [{"key": "gen_ai.operation.name", "value": {"stringValue": operation}}],
    })
}

fn batch(spans: impl IntoIterator<Item = Json>) -> Batch {
    let spans: Vec<_> = spans.into_iter().collect();
    let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]});
    spans::decode(
        request.to_string().into(),
        Format::Json,
        Compression::Identity,
    )
    .unwrap()
}

#[test]
fn a_kept_span_hangs_under_its_nearest_kept_ancestor_however_far() {
    let chain = (1..=50_000).map(|id| match id {
        1 => span(1, id, 0, "invoke_agent"),
        50_000 => span(1, id, id - 1, "chat"),
        _ => span(1, id, id - 1, "noise"),
    });
    let mut pool = Pool::new(usize::MAX);
    assert!(pool.add(batch(chain)));
    let [turn, model] = &pool.select(&Mapping::default())[..] else {
        panic!("two spans have a kind");
    };
    assert_eq!((turn.kind, model.kind), (Kind::Turn, Kind::Model));
    assert_eq!(model.parent_id, turn.span_id);
}

#[test]
fn a_part_of_a_split_batch_takes_only_its_own_room() {
    let mixed = batch((1..=1000).map(|id| span(if id == 7 { 1 } else { 2 }, id, 0, "chat")));
    let mut parts = mixed.split(&[1, 1]);
    parts.sort_by_key(|(trace, _)| *trace);
    let mut pool = Pool::new(1000);
    let outcome: Vec<_> = (parts.into_iter())
        .map(|(trace, part)| (trace, part.len(), pool.add(part)))
        .collect();
    assert_eq!(outcome, [(None, 999, false), (Some([1; 16]), 1, true)]);
    assert_eq!(pool.select(&Mapping::default())[0].start_unix_nano, 7);
}

#[test]
fn a_length_that_overflows_is_malformed() {
    let payload = [&[0x0a][..], &[0xff; 9], &[0x01]].concat();
    let decoded = spans::decode(payload.into(), Format::Protobuf, Compression::Identity);
    assert!(matches!(decoded, Err(Error::Malformed(_))));
}
