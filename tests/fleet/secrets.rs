//! No password reaches a log or `Debug` output, whatever the server answers.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{redis_server::RedisServer, replica::*, support::*};

/// Links with a password, and returns the line that reports the failure.
async fn complaint(port: u16, password: &str) -> String {
    let log = Log::capture();
    let url = format!("redis://user:{password}@127.0.0.1:{port}/1?protocol=resp3");
    let replica = Replica::new(&url, "db", lasting());
    eventually("it is logged", || log.lines().concat().contains("going on alone")).await;
    let shown = format!("{:?} {:?} {:?}", log.lines(), replica.link, *replica);
    assert!(!shown.to_lowercase().contains("sesame"), "{shown}");
    log.lines().concat()
}

#[tokio::test]
async fn a_server_that_quotes_the_commands_it_lacks() {
    let server =
        RedisServer::start(&["--rename-command", "HELLO", "", "--rename-command", "AUTH", ""]);
    // The server cuts the long one short, and turns the line break into spaces.
    for password in ["sesame", &"sesame".repeat(50), "open%0D%0Asesame"] {
        assert!(complaint(server.port, password).await.contains("command"));
    }
}

#[tokio::test]
async fn a_server_that_puts_the_password_anywhere_in_its_answers() {
    for answer in [
        "-sesame\r\n",
        "-SESAME is wrong\r\n",
        "-ERR sesame\r\n",
        "-WRONGPASS sesame\r\n",
        "-MOVED 1 sesame:1\r\n",
        "+sesame\r\n",
        "$6\r\nsesame\r\n",
        ":sesame\r\n",
        "sesame\r\n",
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let mut read = [0; 4096];
                    while let Ok(length @ 1..) = socket.read(&mut read).await {
                        let commands = read[..length].iter().filter(|&&byte| byte == b'*').count();
                        _ = socket.write_all(answer.repeat(commands).as_bytes()).await;
                    }
                });
            }
        });
        complaint(port, "sesame").await;
        server.abort();
    }
}

#[tokio::test]
async fn a_wrong_password_is_named_as_the_cause() {
    let server = RedisServer::start(&["--requirepass", "open-sesame"]);
    assert!(complaint(server.port, "close-sesame").await.contains("password is wrong"));
}
