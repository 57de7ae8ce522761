//! SSM's calls on parameters.

use serde_json::{Value, json};

use super::cloud::Region;
use super::http::{Answer, Refusal, require};
use super::query::page;

const INVALID: &str = "ValidationException";

pub(super) fn answer(region: &mut Region, action: &str, body: &[u8]) -> Answer {
    let input: Value = serde_json::from_slice(body).unwrap();
    let name = input["Name"].as_str().unwrap_or_default();
    require(
        name.chars().all(|it| it.is_ascii_alphanumeric() || "_.-/".contains(it)),
        INVALID,
        name,
    )?;
    let output = match action {
        "GetParameter" => {
            // A new value shows only at the second look, and only if it names an available image.
            let value = region.parameters.get(name).cloned();
            if let Some(new) = region.validating.remove(name)
                && region.images.get(&new).is_some_and(|image| image.state == "available")
                && !region.drops_parameters
            {
                region.parameters.insert(name.to_owned(), new);
            }
            require(value.is_some(), "ParameterNotFound", "")?;
            json!({ "Parameter": { "Name": name, "Value": value } })
        }
        "GetParameters" => {
            let names = input["Names"].as_array().unwrap();
            require((1..=10).contains(&names.len()), INVALID, "Names must have 1 to 10 members")?;
            let parameter = |name: &Value| {
                Some(json!({ "Name": name, "Value": region.parameters.get(name.as_str()?)? }))
            };
            json!({ "Parameters": Vec::from_iter(names.iter().filter_map(parameter)) })
        }
        "PutParameter" => {
            let overwrite = input["Overwrite"] == true;
            require(
                input["Type"] == "String" && input["DataType"] == "aws:ec2:image",
                INVALID,
                "the type",
            )?;
            require(
                !overwrite || input["Tags"].is_null(),
                INVALID,
                "tags cannot go with overwrite",
            )?;
            require(
                overwrite || !region.parameters.contains_key(name),
                "ParameterAlreadyExists",
                "",
            )?;
            region.validating.insert(name.to_owned(), input["Value"].as_str().unwrap().to_owned());
            json!({ "Version": 1 })
        }
        "DescribeParameters" => {
            require(input["MaxResults"].as_u64().is_none_or(|it| it <= 50), INVALID, "MaxResults")?;
            let token = input["NextToken"].as_str().map(str::to_owned);
            let (names, next) = page(region.parameters.keys().cloned(), token);
            // Those under /secret/ are of the type SecureString, and those under /text/ of the data type `text`.
            let filter = &input["ParameterFilters"][0];
            let names = names.iter().filter(|name| {
                let value = match filter["Key"].as_str() {
                    Some("Type") if name.starts_with("/secret/") => "SecureString",
                    Some("Type") => "String",
                    Some("DataType") if name.starts_with("/text/") => "text",
                    Some("DataType") => "aws:ec2:image",
                    _ => return true,
                };
                filter["Values"].as_array().unwrap().contains(&json!(value))
            });
            json!({ "Parameters": Vec::from_iter(names.map(|it| json!({ "Name": it }))), "NextToken": next })
        }
        _ => return Err(Refusal(400, "UnknownOperationException", action.to_owned())),
    };
    Ok(output.to_string())
}
