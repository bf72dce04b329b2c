//! What a span stands for, by OpenTelemetry's GenAI conventions, OpenInference or an agent's own names.

use foldhash::HashMap;

use super::attributes::{self, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Turn,
    Model,
    Tool,
    Guardrail,
    Other,
}

impl Kind {
    pub const ALL: [Self; 5] = [
        Self::Turn,
        Self::Model,
        Self::Tool,
        Self::Guardrail,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Turn => "turn",
            Self::Model => "model",
            Self::Tool => "tool",
            Self::Guardrail => "guardrail",
            Self::Other => "other",
        }
    }
}

/// What one span's attributes say under the conventions.
#[derive(Default)]
pub(super) struct Signs {
    operation: Option<Kind>,
    openinference: Option<Kind>,
    tool: bool,
    model: bool,
}

impl Signs {
    #[inline(always)]
    pub fn note(&mut self, key: &[u8], value: Value) {
        match (key.strip_prefix(b"gen_ai."), value) {
            (Some(b"operation.name"), Value::Text(operation)) => {
                self.operation = Some(match operation {
                    b"invoke_agent" | b"invoke_workflow" => Kind::Turn,
                    b"chat" | b"text_completion" | b"generate_content" | b"embeddings" => {
                        Kind::Model
                    }
                    b"execute_tool" => Kind::Tool,
                    _ => Kind::Other,
                });
            }
            (Some(b"tool.name"), _) => self.tool = true,
            (Some(b"request.model" | b"response.model"), _) => self.model = true,
            (None, Value::Text(kind)) if key == b"openinference.span.kind" => {
                self.openinference = Some(match kind {
                    b"AGENT" => Kind::Turn,
                    b"LLM" | b"EMBEDDING" => Kind::Model,
                    b"TOOL" => Kind::Tool,
                    b"GUARDRAIL" => Kind::Guardrail,
                    _ => Kind::Other,
                });
            }
            _ => {}
        }
    }

    /// The operation decides. Older instrumentation gives none, and only names the tool or the model.
    pub fn kind(&self) -> Kind {
        match self.operation.or(self.openinference) {
            Some(kind) => kind,
            None if self.tool => Kind::Tool,
            None if self.model => Kind::Model,
            None => Kind::Other,
        }
    }
}

/// How one agent departs from the conventions. The default departs in nothing.
#[derive(Default)]
pub struct Mapping {
    /// The kind of every span with this name, whatever its attributes say.
    pub names: HashMap<Vec<u8>, Kind>,
    /// A span is a tool call if its name is the value of this attribute.
    pub tool_name_attribute: Option<String>,
    /// Holds the call id where the conventional attribute is absent.
    pub call_id_attribute: Option<String>,
}

impl Mapping {
    pub(super) fn kind(&self, span: &[u8], name: &[u8], conventional: Kind) -> Kind {
        if let Some(&kind) = self.names.get(name) {
            return kind;
        }
        let attribute = self.tool_name_attribute.as_ref();
        match attribute.and_then(|key| attributes::find(span, key)) {
            Some(Value::Text(tool)) if tool == name => Kind::Tool,
            _ => conventional,
        }
    }

    pub(super) fn call_id(&self, span: &[u8]) -> String {
        let found = attributes::find(span, "gen_ai.tool.call.id")
            .or_else(|| attributes::find(span, self.call_id_attribute.as_ref()?));
        match found {
            Some(Value::Text(id)) => String::from_utf8_lossy(id).into_owned(),
            Some(Value::Integer(id)) => id.to_string(),
            _ => String::new(),
        }
    }
}
