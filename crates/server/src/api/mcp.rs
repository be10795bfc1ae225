//! `/mcp`: each swarm as a tool, over streamable HTTP. It keeps no sessions.

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};
use skep_engine::view::Report;
use skep_protocol::value::MAX_BYTES;
use skep_store::{Role, RunId, Status};
use skep_swarm::unknown;

use super::error::{Code, Problem};
use super::guard::Caller;
use super::submit::Submission;
use crate::{Served, Server};

/// Clients commonly give up on a call after a minute.
const PATIENCE: Duration = Duration::from_secs(50);
const STATUS_TOOL: &str = "skep_run_status";
const MAX_NAME: usize = 64;

pub(super) struct Tools(Arc<Server>);

pub(super) fn service(server: Arc<Server>) -> StreamableHttpService<Tools, NeverSessionManager> {
    // Host and Origin are checked for every route alike.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BYTES)
        .disable_allowed_hosts();
    StreamableHttpService::new(move || Ok(Tools(server.clone())), Arc::default(), config)
}

fn object(schema: Value) -> Map<String, Value> {
    serde_json::from_value(schema).unwrap_or_default()
}

fn caller(context: &RequestContext<RoleServer>) -> Result<&Caller, ErrorData> {
    let caller = context.extensions.get::<Parts>().and_then(|head| head.extensions.get::<Caller>());
    let caller =
        caller.ok_or_else(|| ErrorData::internal_error("the request has no token", None))?;
    let allowed = caller.require(&[Role::Submit, Role::Read]);
    allowed.map(|()| caller).map_err(|problem| ErrorData::invalid_request(problem.message, None))
}

impl Tools {
    /// Each swarm, after a name that every model API takes and no other tool has.
    fn swarms(&self) -> Vec<(String, Arc<Served>)> {
        let mut named: Vec<(String, _)> = Vec::new();
        for served in self.0.swarms() {
            let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
            let mut name = String::from_iter(served.handle.chars().map(plain).take(MAX_NAME - 4));
            while name == STATUS_TOOL || named.iter().any(|(taken, _)| *taken == name) {
                name.push('_');
            }
            named.push((name, served));
        }
        named
    }

    async fn start(
        &self,
        caller: &Caller,
        served: &Arc<Served>,
        mut args: Map<String, Value>,
    ) -> Result<RunId, Problem> {
        let goal = match served.takes_goal().then(|| args.remove("goal")) {
            None => None,
            Some(Some(Value::String(goal))) => Some(goal),
            Some(_) => return Err(Code::Invalid.because("`goal` is required, as text")),
        };
        let id = caller.run_id(&uuid::Uuid::new_v4().to_string());
        let request = Submission { id: id.clone(), inputs: args.into(), goal, thread: None };
        self.0.submit(caller, served, request).await.map(|_| id)
    }

    async fn outcome(&self, id: Result<RunId, Problem>) -> Result<CallToolResult, Problem> {
        let (run, report) = self.0.settled(&id?, PATIENCE).await?;
        let Report { run, status, result, summary, error, questions, waits, cost, .. } =
            run.for_agents(report);
        let has_failed = status.is_final() && (error.is_some() || status == Status::Cancelled);
        let outcome = json!({
            "run": run, "status": status, "result": result, "summary": summary, "error": error, "questions": questions,
            "waits": waits, "cost": cost,
        });
        match has_failed {
            true => Ok(CallToolResult::structured_error(outcome)),
            false => Ok(CallToolResult::structured(outcome)),
        }
    }
}

fn describe((name, served): (String, Arc<Served>)) -> Tool {
    let mut schema = served.swarm().inputs.json_schema();
    if served.takes_goal() {
        schema["properties"]["goal"] =
            json!({ "type": "string", "description": "What to do, in words." });
        if let Some(names) = schema["required"].as_array_mut() {
            names.push("goal".into());
        }
    }
    Tool::new(name, served.description(), object(schema))
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("skep", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        caller(&context)?;
        let about = "Waits again for a run whose status was running or waiting.";
        let schema = json!({ "type": "object", "properties": { "run": { "type": "string" } }, "required": ["run"] });
        let status = Tool::new(STATUS_TOOL, about, object(schema));
        let tools = self.swarms().into_iter().map(describe).chain([status]);
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (caller, args, swarms) =
            (caller(&context)?, request.arguments.unwrap_or_default(), self.swarms());
        let id = match swarms.iter().find(|(name, _)| *name == request.name) {
            Some((_, served)) => self.start(caller, served, args).await,
            None if request.name == STATUS_TOOL => match args.get("run").and_then(Value::as_str) {
                Some(id) => self.0.visible_run(caller, id).await,
                None => Err(Code::Invalid.because("`run` is required, as text")),
            },
            None => {
                let why = unknown("tool", &request.name, swarms.iter().map(|(name, _)| name));
                return Err(ErrorData::invalid_params(why, None));
            }
        };
        let refused =
            |problem: Problem| CallToolResult::error(vec![ContentBlock::text(problem.message)]);
        Ok(self.outcome(id).await.unwrap_or_else(refused).into())
    }
}
