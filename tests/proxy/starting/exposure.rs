//! Where it listens in the image's environment, and what it refuses to open without a password.

use lockkeeper::config::{Dialect, Settings};
use rig::Launch;

use super::assert_refused;
use crate::launch;

const DOCKERFILE: &str = include_str!("../../../Dockerfile");
const URL: &str = "postgres://app:secret@127.0.0.1/app";

fn in_image() -> Launch {
    let variables = DOCKERFILE.lines().filter_map(|line| line.strip_prefix("ENV ")).flat_map(str::split_whitespace);
    variables.filter_map(|pair| pair.split_once('=')).fold(launch(), |launch, (name, value)| launch.env(name, value))
}

fn listens_on(launch: Launch, address: &str) {
    needs_proxy!();
    let port = launch.port();
    let proxy = launch.env("LOCKKEEPER_LISTEN_PORT", port).start();
    proxy.wait_for_log("listening on");
    assert!(proxy.log().contains(&format!("listening on {address}:{port}")), "{}", proxy.log());
}

cases!(listens_on {
    image_serves_a_url_on_all_addresses: in_image().env("DATABASE_URL", URL), "0.0.0.0";
    image_serves_a_file_with_no_address_on_all: in_image().toml(""), "0.0.0.0";
    toml_overrides_the_images_address: in_image().toml("listen_addr = '127.0.0.1'\nauth_type = 'trust'"), "127.0.0.1";
    ini_overrides_the_images_address:
        in_image().ini("[pgbouncer]\nlisten_addr = 127.0.0.1\nunix_socket_dir = {folder}"), "127.0.0.1";
    flag_overrides_the_images_address: in_image().url(URL).arg("--auth").arg("trust"), "127.0.0.1";
    variable_still_overrides_a_file:
        in_image().toml("listen_addr = '127.0.0.1'").env("LOCKKEEPER_LISTEN_ADDR", "*"), "0.0.0.0";
});

fn trusting(launch: Launch) -> Launch {
    launch.arg("--auth").arg("trust").arg("--check")
}

cases!(assert_refused {
    image_opens_no_trusting_url: trusting(in_image().arg(URL)), &["would open the database"];
    image_opens_no_trusting_file: trusting(in_image().ini("[pgbouncer]")), &["set listen_addr yourself"];
    trusting_url_keeps_the_web_page_local:
        trusting(launch().arg(URL).env("LOCKKEEPER_HTTP_LISTEN", "0.0.0.0:9432")), &["http_listen", "web page"];
});

#[test]
fn image_has_the_default_socket_directory_open_to_its_user() {
    let made = DOCKERFILE.lines().find_map(|line| line.strip_prefix("RUN cd /image && mkdir -p -m 1777 "));
    let default = Settings::defaults(Dialect::Ini).unix_socket_dir.unwrap();
    assert!(made.unwrap().split(' ').any(|folder| default.strip_prefix("/").unwrap() == folder));
}
