//! A private nginx on a free loopback port.

use std::{
    fs,
    net::TcpStream,
    process::{Child, Command},
    thread,
    time::Duration,
};

use tempfile::TempDir;

use super::{BURST, RATE};
use crate::redis_server::free_port;

pub struct Nginx {
    process: Child,
    pub port: u16,
    _directory: TempDir,
}

impl Nginx {
    /// Requests over the limit get the status `refusal`.
    pub fn start(refusal: u16) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path {module};"))
            .concat();
        // `empty_gif`, because `return` would answer before the limit is looked at.
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr crit;
            events {{ worker_connections 1000; }}
            http {{
                access_log off; keepalive_requests 10000000; {temporary}
                limit_req_zone $server_port zone=all:1m rate={RATE}r/s;
                server {{
                    listen 127.0.0.1:{port};
                    limit_req zone=all burst={BURST} nodelay;
                    limit_req_status {refusal};
                    location / {{ empty_gif; }}
                }}
            }}"
        );
        fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let process = Command::new("nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(directory.path())
            .spawn()
            .expect("this needs nginx: `apt-get install nginx` or `brew install nginx`");
        let mut nginx = Self { process, port, _directory: directory };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(matches!(nginx.process.try_wait(), Ok(None)), "nginx has exited");
            thread::sleep(Duration::from_millis(5));
        }
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
