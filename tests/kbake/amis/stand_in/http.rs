//! One connection: reads each request, finds its service, and words the reply as that one does.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::sync::Mutex;

use serde_json::json;

use super::cloud::{Cloud, is_china, is_opted_in};
use super::faults::Fault;
use super::query::{Query, node, text};
use super::{account, ebs, images, instances, kms, launches, lock, snapshots, ssm};
use crate::support::http::read;

/// A status, a code and a message.
pub(super) struct Refusal(pub(super) u16, pub(super) &'static str, pub(super) String);
pub(super) type Answer<T = String> = Result<T, Refusal>;

pub(super) fn require(holds: bool, code: &'static str, message: &str) -> Answer<()> {
    if holds { Ok(()) } else { Err(Refusal(400, code, message.to_owned())) }
}

pub(super) fn serve(socket: TcpStream, cloud: &Mutex<Cloud>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, mut buffer) = (BufReader::new(&socket), Vec::new());
    while let Some(request) = read(&mut reader, &mut buffer)? {
        // The signature's scope is KEY/DATE/REGION/SERVICE.
        let scope = request.header("authorization").split("Credential=").nth(1).unwrap_or_default();
        let [key, _, region, service, ..] = scope.split('/').collect::<Vec<_>>()[..] else { break };
        let mut query =
            Query::parse(if matches!(service, "autoscaling" | "ec2") { request.body } else { b"" });
        let action = match service {
            "ebs" => ebs::action(&request).to_owned(),
            "kms" | "ssm" => request.header("x-amz-target").rsplit('.').next().unwrap().to_owned(),
            _ => query.take("Action").unwrap_or_default(),
        };
        // The slow part of a put is done outside the lock.
        let digest = (action == "PutSnapshotBlock").then(|| ebs::digest(request.body));

        let mut state = lock(cloud);
        state.log.push((region.to_owned(), action.clone()));
        let fault = state.rules.iter_mut().find_map(|rule| rule.strike(region, &action));
        let is_welcome = state.regions.contains_key(region)
            && is_opted_in(region)
            && is_china(region) == key.starts_with("china");
        let refuse = |status, code, message: &str| Err(Refusal(status, code, message.to_owned()));
        let answer = match (fault, service) {
            (Some(Fault::Refuse(status, code, message)), _) => refuse(status, code, message),
            (Some(Fault::Deny), "ec2") => {
                refuse(403, "UnauthorizedOperation", "You are not authorized")
            }
            (Some(Fault::Deny), "ebs") => refuse(403, "AccessDeniedException", "Not authorized"),
            (Some(Fault::Deny), "autoscaling") => refuse(403, "AccessDenied", "Not authorized"),
            (Some(Fault::Deny), _) => refuse(400, "AccessDeniedException", "Not authorized"),
            (Some(Fault::Throttle), "ec2") => refuse(503, "RequestLimitExceeded", "Slow down"),
            (Some(Fault::Throttle), _) => refuse(400, "ThrottlingException", "Rate exceeded"),
            (Some(Fault::Ignore), _) => Ok(String::new()),
            (_, "ec2") if !is_welcome => {
                refuse(401, "AuthFailure", "The credentials are not valid")
            }
            _ if !is_welcome => refuse(403, "UnrecognizedClientException", "The token is invalid"),
            (_, "ebs") => ebs::answer(&mut state, region, &request, digest),
            (_, "autoscaling") => launches::configurations(state.region(region), &action, query),
            (_, "kms") => kms::answer(&action, request.body),
            (_, "ssm") => ssm::answer(state.region(region), &action, request.body),
            _ => ec2(&mut state, region, &action, query),
        };
        let (delay, hangs) = (state.delay, matches!(fault, Some(Fault::Ignore | Fault::Hang)));
        state.hanging += usize::from(hangs);
        drop(state);

        if hangs {
            io::copy(&mut reader, &mut io::sink())?;
        }
        if hangs || matches!(fault, Some(Fault::LoseReply)) {
            break;
        }
        std::thread::sleep(delay);
        (&socket).write_all(word(service, answer).as_bytes())?;
    }
    Ok(())
}

fn ec2(cloud: &mut Cloud, region: &str, action: &str, mut query: Query) -> Answer {
    require(query.take("Version").is_some(), "MissingParameter", "Version")?;
    let service = match action {
        "GetImageBlockPublicAccessState" | "GetSnapshotBlockPublicAccessState" => account::answer,
        "RunInstances"
        | "DescribeInstances"
        | "GetConsoleOutput"
        | "TerminateInstances"
        | "DescribeSubnets"
        | "DescribeSecurityGroups" => instances::answer,
        _ if action.contains("Image") || action == "CreateTags" => images::answer,
        _ if action.contains("Snapshot") => snapshots::answer,
        _ => account::answer,
    };
    let body = service(cloud, region, action, &mut query)?;
    query.finish()?;
    Ok(format!("<{action}Response>{body}</{action}Response>"))
}

fn word(service: &str, answer: Answer) -> String {
    let (status, header, body) = match (answer, service) {
        (Ok(body), _) => (200, String::new(), body),
        (Err(Refusal(status, code, message)), "ec2") => {
            let error = text("Code", code) + &text("Message", message);
            let errors = format!("<Errors><Error>{error}</Error></Errors><RequestID>1</RequestID>");
            (
                status,
                String::new(),
                format!("<?xml version=\"1.0\"?>\n<Response>{errors}</Response>"),
            )
        }
        (Err(Refusal(status, code, message)), "ebs") => {
            let header = format!("x-amzn-ErrorType: {code}:http://errors.test/\r\n");
            // A message that is a single word is one of its reasons.
            let field = if message.contains(' ') { "Message" } else { "Reason" };
            (status, header, json!({ field: message }).to_string())
        }
        (Err(Refusal(status, code, message)), "autoscaling") => {
            let error = node("Error", text("Code", code) + &text("Message", message));
            (status, String::new(), node("ErrorResponse", error))
        }
        (Err(Refusal(status, code, message)), _) => {
            (status, String::new(), json!({ "__type": code, "message": message }).to_string())
        }
    };
    format!("HTTP/1.1 {status} X\r\n{header}Content-Length: {}\r\n\r\n{body}", body.len())
}
