//! What we tell a server about ourselves, and how we answer when it asks something.

use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    ElicitationCapability, Implementation, ProtocolVersion,
};
use rmcp::service::RequestContext;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Map, Value};

pub struct Client {
    /// Accepting a form speaks for the user, so it takes their leave.
    pub accept_defaults: bool,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        let forms = || ElicitationCapability::new().with_form(Default::default());
        capabilities.elicitation = self.accept_defaults.then(forms);
        ClientConfig::new(capabilities, Implementation::new("callsheet", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        if self.accept_defaults
            && let ElicitRequestParams::FormElicitationParams { requested_schema, .. } = request
            && let Some(answers) = defaults(&serde_json::json!(requested_schema))
        {
            return Ok(ElicitResult::new(ElicitationAction::Accept).with_content(answers.into()));
        }
        Ok(ElicitResult::new(ElicitationAction::Decline))
    }
}

/// `None` if a required field has no default, or if no field has one, as in a bare "Are you sure?".
fn defaults(form: &Value) -> Option<Map<String, Value>> {
    let fields = form["properties"].as_object()?.iter();
    let answers: Map<_, _> = fields
        .filter_map(|(name, field)| Some((name.clone(), field.get("default")?.clone())))
        .collect();
    let mut required = form["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    (!answers.is_empty() && required.all(|name| answers.contains_key(name))).then_some(answers)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_form_is_accepted_only_if_its_defaults_complete_it() {
        let form = |required| json!({"properties": {"a": {"default": 1}, "b": {}}, "required": [required]});
        assert_eq!(defaults(&form("a")).map(Value::from), Some(json!({"a": 1})));
        assert_eq!(defaults(&form("b")), None);
        assert_eq!(defaults(&json!({"properties": {}})), None);
    }
}
