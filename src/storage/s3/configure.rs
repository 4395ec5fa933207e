//! From the settings and the `AWS_*` variables to a client.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use object_store::RetryConfig;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Config, AwsCredential};

use super::S3Bucket;
use super::signing::Sha256Signing;
use super::transport::Transport;
use crate::error::{Error, Result, resolve};
use crate::storage::{Bucket, Retries, S3Settings};
use crate::sync::lock;

/// The tables and the checkpoints in one bucket share its credentials, and what is known of its health.
type Clients = HashMap<(S3Settings, String), Arc<dyn Bucket>>;
static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(Mutex::default);

pub(in crate::storage) fn connect(written: &S3Settings, name: &str) -> Result<Arc<dyn Bucket>> {
    let value = |key, text: &Option<String>| text.as_ref().map(|it| resolve(key, it)).transpose();
    let settings = S3Settings {
        endpoint: value("s3.endpoint", &written.endpoint)?,
        region: value("s3.region", &written.region)?,
        access_key: value("s3.access-key", &written.access_key)?,
        secret_key: value("s3.secret-key", &written.secret_key)?,
        session_token: value("s3.session-token", &written.session_token)?,
        path_style: written.path_style,
    };
    let (mut clients, key) = (lock(&CLIENTS), (settings, name.to_owned()));
    if let Some(client) = clients.get(&key) {
        return Ok(Arc::clone(client));
    }
    let client = Arc::new(build(&key.0, name)?);
    clients.insert(key, client.clone());
    Ok(client)
}

fn build(settings: &S3Settings, name: &str) -> Result<S3Bucket> {
    let mut builder = AmazonS3Builder::from_env();
    let variable = |key| builder.get_config_value(&key).filter(|value| !value.is_empty());
    let region = settings.region.clone().or(variable(Config::Region));
    let region = region.unwrap_or_else(|| "us-east-1".to_owned());
    let server =
        settings.endpoint.clone().or(variable(Config::S3Endpoint)).or(variable(Config::Endpoint));
    let has = |key| variable(key).is_some();
    let is_anonymous = variable(Config::SkipSignature).is_some_and(|it| it == "true");
    // With only one of a pair, the crate would fall back on the instance.
    let has_credentials = has(Config::AccessKeyId)
        || has(Config::RoleArn) && has(Config::WebIdentityTokenFile)
        || has(Config::ContainerCredentialsRelativeUri)
        || has(Config::ContainerCredentialsFullUri) && has(Config::ContainerAuthorizationTokenFile)
        || is_anonymous;
    let is_amazons = server.as_deref().is_none_or(is_amazons_s3);

    match (settings.access_key.clone(), settings.secret_key.clone()) {
        (Some(key_id), Some(secret_key)) => {
            let keys = AwsCredential { key_id, secret_key, token: settings.session_token.clone() };
            builder = builder
                .with_credentials(Arc::new(object_store::StaticCredentialProvider::new(keys)));
        }
        // The last resort is the role of an EC2 instance, whose token is not for another store to see.
        (None, None) if has_credentials || is_amazons => {}
        _ => {
            return Err(Error::sql(format!("the keys for s3://{name} are missing")).help(
                "set 's3.access-key' and 's3.secret-key', or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ));
        }
    }

    // A certificate for *.s3.amazonaws.com does not cover a name with dots, and few other stores have such a one at all.
    let is_path_style = settings.path_style.unwrap_or(server.is_some() || name.contains('.'));
    let server = server.unwrap_or_else(|| format!("s3.{region}.amazonaws.com"));
    let (scheme, host) = server.split_once("://").unwrap_or(("https", &server));
    let host = host.trim_end_matches('/');
    let endpoint = if is_path_style {
        format!("{scheme}://{host}/{name}")
    } else {
        format!("{scheme}://{name}.{host}")
    };
    let is_address = endpoint.parse::<ureq::http::Uri>().is_ok() && !host.contains(['@', '?', '#']);
    if !matches!(scheme, "http" | "https") || !is_address {
        return Err(Error::sql("the endpoint of S3 is no address").help(
            "set 's3.endpoint' or AWS_ENDPOINT_URL to one such as 'https://store.example:9000'",
        ));
    }
    let store = builder
        .with_bucket_name(name)
        .with_region(&region)
        // With this style the crate takes the endpoint as it is.
        .with_virtual_hosted_style_request(true)
        .with_config(Config::S3Endpoint, &endpoint)
        // TLS already guards the bytes on their way.
        .with_unsigned_payload(scheme == "https")
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
        .with_crypto_provider(Arc::new(Sha256Signing))
        .with_http_connector(Transport)
        .build()
        .map_err(|cause| {
            Error::sql(format!("cannot set up the client for s3://{name}: {cause}"))
        })?;
    let retries = Retries::new(format!("S3 at {host}"));
    Ok(S3Bucket { store, url: format!("s3://{name}"), endpoint, region, is_anonymous, retries })
}

/// Anybody can have a name under amazonaws.com, such as that of a load balancer. Only these are of S3 itself.
fn is_amazons_s3(server: &str) -> bool {
    static HOST: LazyLock<regex::Regex> = LazyLock::new(|| {
        let region = r"[a-z]{2}(-[a-z]+)+-\d";
        let pattern = format!(
            r"^(https?://)?([\w.-]+\.)?s3(-fips|-accelerate)?(\.dualstack)?([.-]{region})?(\.vpce)?\.amazonaws\.com(\.cn)?/*$"
        );
        regex::Regex::new(&pattern).expect("the pattern is valid")
    });
    HOST.is_match(server)
}

#[test]
fn only_the_hosts_of_s3_itself_are_amazons() {
    for host in [
        "s3.amazonaws.com",
        "https://s3.eu-central-1.amazonaws.com/",
        "s3-us-gov-west-1.amazonaws.com",
    ] {
        assert!(is_amazons_s3(host), "{host}");
    }
    for host in [
        "s3-1.us-east-1.elb.amazonaws.com",
        "ec2-1-2-3-4.compute-1.amazonaws.com",
        "x.test/s3.amazonaws.com",
    ] {
        assert!(!is_amazons_s3(host), "{host}");
    }
}
