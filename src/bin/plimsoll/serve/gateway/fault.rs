//! An error, in the form that Flink's clients take apart.

use std::ops::Range;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use plimsoll::Error;
use serde_json::{Value as Json, json};

use super::parameter;
use crate::listen::page;

#[derive(Clone)]
pub struct Fault(Box<Details>);

#[derive(Clone)]
struct Details {
    status: StatusCode,
    message: String,
    /// All that there is to say, with the SQL quoted and the advice.
    report: String,
    /// In bytes of the statement.
    span: Option<Range<usize>>,
    advice: Vec<String>,
    /// Whether more text could make the statement whole.
    is_unfinished: bool,
}

impl Fault {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Fault {
        let message = message.into();
        Fault(Box::new(Details {
            status,
            report: message.clone(),
            message,
            span: None,
            advice: Vec::new(),
            is_unfinished: false,
        }))
    }

    pub fn bad_request(message: impl Into<String>) -> Fault {
        Fault::new(StatusCode::BAD_REQUEST, message)
    }

    /// Flink gives every failure of a statement the status 500, whoever is at fault.
    pub fn of_statement(message: impl Into<String>) -> Fault {
        Fault::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// An error of the library, with its place if that is in the text named `source`, and not in that of a view.
    /// The report then calls the text `input`, as the shell does.
    pub fn at(error: &Error, source: &str) -> Fault {
        let mut fault = Fault::from(error.clone());
        let pointer = format!("--> {source}:");
        if error.script_name() == Some(source) {
            fault.0.span = error.span();
            fault.0.report = fault.0.report.replacen(&pointer, "--> input:", 1);
        }
        fault.0.is_unfinished = error.message().ends_with("found the end of the input");
        fault
    }

    pub fn advise(mut self, advice: &str) -> Fault {
        self.0.report += &format!("\nhelp: {advice}");
        self.0.advice.push(advice.to_owned());
        self
    }

    /// Flink's SQL client shows what is between the last `Caused by: ` and the first line of a stack trace. It asks
    /// for a further line of the statement if it finds the words with which Flink's parser meets the end.
    fn errors(&self) -> Json {
        let Details { message, report, is_unfinished, .. } = &*self.0;
        let end = if *is_unfinished { "Encountered \"<EOF>\"\n" } else { "" };
        json!([message, format!("{end}Caused by: {report}\n\tat plimsoll")])
    }

    fn response(&self, body: &Json) -> Response {
        let mut response = page::answer("application/json", body.to_string());
        *response.status_mut() = self.0.status;
        if self.0.status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        let mut fault = Fault::of_statement(error.message());
        fault.0.report = error.to_string().replacen("error: ", "", 1);
        fault.0.advice = error.advice().to_vec();
        fault
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let mut response = self.response(&json!({ "errors": self.errors() }));
        response.extensions_mut().insert(self);
        response
    }
}

/// Gives an error the member `plimsoll` if the URL has `remarks=true`. Flink's clients must not get it, since they know
/// an error only by a body whose sole member is `errors`.
pub async fn add_details(request: Request, next: Next) -> Response {
    let wants_details = parameter(request.uri(), "remarks") == Some("true");
    let response = next.run(request).await;
    match response.extensions().get::<Fault>() {
        Some(fault) if wants_details => {
            let Details { message, report, span, advice, .. } = &*fault.0;
            let details = json!({
                "message": message,
                "start": span.as_ref().map(|span| span.start),
                "end": span.as_ref().map(|span| span.end),
                "advice": advice,
                "report": report,
            });
            fault.response(&json!({ "errors": fault.errors(), "plimsoll": details }))
        }
        _ => response,
    }
}
