//! OTLP payloads and the spans in them. Only selected spans become Python objects.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use proveout_core::spans::{self, Batch, Compression, Error, Format, Kind, Mapping, Pool, Span};
use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

#[pyclass(module = "proveout_core")]
pub struct SpanBatch(Batch);

#[pyfunction]
#[pyo3(signature = (payload, *, json = false, compression = "identity", prefix = None))]
pub fn decode_spans(
    py: Python<'_>,
    payload: PyBackedBytes,
    json: bool,
    compression: &str,
    prefix: Option<&[u8]>,
) -> PyResult<BTreeMap<String, SpanBatch>> {
    let format = if json { Format::Json } else { Format::Protobuf };
    let compression = match compression {
        "identity" => Compression::Identity,
        "gzip" => Compression::Gzip,
        "deflate" => Compression::Deflate,
        other => {
            return Err(PyValueError::new_err(format!(
                "unknown compression {other:?}"
            )));
        }
    };
    let payload = Bytes::from_owner(payload);
    // The last reference is let go with the GIL held, so that Python frees the payload at once.
    let batches = py.detach(|| {
        let batch = spans::decode(payload.clone(), format, compression)?;
        Ok(match prefix {
            Some(prefix) => batch.split(prefix),
            None => vec![(None, batch)],
        })
    });
    let named = |(trace, batch): (Option<_>, _)| {
        (trace.map(hex::encode).unwrap_or_default(), SpanBatch(batch))
    };
    Ok(batches.map_err(exception)?.into_iter().map(named).collect())
}

fn exception(error: Error) -> PyErr {
    match error {
        Error::Malformed(reason) => PyValueError::new_err(String::from(reason)),
        Error::TooLarge => {
            PyOverflowError::new_err(format!("more than {} MiB", spans::MAX_PAYLOAD >> 20))
        }
        Error::TooManySpans => {
            PyOverflowError::new_err(format!("more than {} spans", spans::MAX_SPANS))
        }
    }
}

#[pyclass(module = "proveout_core")]
pub struct SpanPool(Pool);

#[pymethods]
impl SpanPool {
    #[new]
    fn new(room: usize) -> Self {
        Self(Pool::new(room))
    }

    fn add(&mut self, py: Python<'_>, batch: &mut SpanBatch) -> bool {
        // To take the GIL back costs more than a small batch does.
        const WORTH_RELEASING: usize = 10_000;
        let batch = std::mem::take(&mut batch.0);
        if batch.len() < WORTH_RELEASING {
            self.0.add(batch)
        } else {
            py.detach(|| self.0.add(batch))
        }
    }

    #[getter]
    fn received(&self) -> usize {
        self.0.received()
    }

    #[pyo3(signature = (*, names = None, tool_name_attribute = None, call_id_attribute = None))]
    fn select<'py>(
        &self,
        py: Python<'py>,
        names: Option<HashMap<String, String>>,
        tool_name_attribute: Option<String>,
        call_id_attribute: Option<String>,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let names = (names.into_iter().flatten())
            .map(|(name, kind)| Ok((name.into_bytes(), kind_named(&kind)?)))
            .collect::<PyResult<_>>()?;
        let mapping = Mapping {
            names,
            tool_name_attribute,
            call_id_attribute,
        };
        let selected = py.detach(|| self.0.select(&mapping));
        selected.into_iter().map(|span| fields(py, span)).collect()
    }
}

fn kind_named(name: &str) -> PyResult<Kind> {
    let kind = Kind::ALL.into_iter().find(|kind| kind.name() == name);
    kind.ok_or_else(|| {
        PyValueError::new_err(format!(
            "{name:?} is not a kind of span. Use turn, model, tool, guardrail or other."
        ))
    })
}

fn fields(py: Python<'_>, span: Span) -> PyResult<Bound<'_, PyDict>> {
    let fields = PyDict::new(py);
    macro_rules! copy {
        ($($name:ident),*) => { $(fields.set_item(pyo3::intern!(py, stringify!($name)), span.$name)?;)* };
    }
    copy!(trace_id, span_id, parent_id, name, failed, call_id);
    copy!(start_unix_nano, end_unix_nano, attributes_json);
    fields.set_item(pyo3::intern!(py, "kind"), span.kind.name())?;
    Ok(fields)
}
