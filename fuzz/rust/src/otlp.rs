//! What must hold of an export request, in either encoding.

use std::io::Write;

use flate2::write::GzEncoder;
use proveout_core::spans::{Batch, Compression, Error, Format, Mapping, Pool, Span, decode};

pub fn check(payload: &[u8], format: Format) {
    let read = |bytes: &[u8], compression| decode(bytes.to_vec().into(), format, compression);
    for compression in [Compression::Gzip, Compression::Deflate] {
        let _ = selected(read(payload, compression));
    }
    let Ok(spans) = selected(read(payload, Compression::Identity)) else {
        return;
    };
    for span in &spans {
        let attributes: serde_json::Value = match span.attributes_json.as_str() {
            "" => serde_json::json!({}),
            text => serde_json::from_str(text).expect("attributes are JSON"),
        };
        assert!(attributes.is_object());
        let ancestors = std::iter::successors(Some(span), |child| parent(&spans, child));
        assert!(ancestors.take(spans.len() + 1).count() <= spans.len());
    }
    assert!(spans.is_sorted_by_key(|span| span.start_unix_nano));
    if !spans.is_empty() {
        assert_eq!(selected(read(&gzip(payload), Compression::Gzip)), Ok(spans));
    }

    let batch = read(payload, Compression::Identity).expect("it was read before");
    let whole = batch.len();
    let parts = batch.split(&[1]);
    assert_eq!(
        whole,
        parts.iter().map(|(_, part)| part.len()).sum::<usize>()
    );
    for (_, part) in parts {
        let _ = selected(Ok(part));
    }
}

fn parent<'a>(spans: &'a [Span], child: &Span) -> Option<&'a Span> {
    let wanted = (&child.trace_id, &child.parent_id);
    (spans.iter())
        .find(|span| !span.span_id.is_empty() && (&span.trace_id, &span.span_id) == wanted)
}

fn selected(batch: Result<Batch, Error>) -> Result<Vec<Span>, Error> {
    let mut pool = Pool::new(usize::MAX);
    assert!(pool.add(batch?));
    Ok(pool.select(&Mapping::default()))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).expect("a Vec grows as needed");
    encoder.finish().expect("a Vec grows as needed")
}
