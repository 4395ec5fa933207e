//! Accepts HTTP connections, with or without TLS, and ends those that stall.

use std::net::TcpListener;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_native_tls::TlsAcceptor;

/// How long a client may take over the handshake or the head of its next request, or pause within a body.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// A connection is asked to close after this long, and is cut after twice that. So a client that never reads its
/// answer does not keep its place for ever.
const LIFETIME: Duration = Duration::from_secs(300);

/// Further clients wait to be accepted.
const MOST_CONNECTIONS: usize = 512;

/// For a thread that calls the library, which would otherwise map a stack of this size for each call.
pub const STACK: usize = 80 << 20;

/// Serves on a thread of its own, until the process ends.
pub fn serve(
    listener: TcpListener,
    routes: Router,
    tls: Option<native_tls::TlsAcceptor>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    // Each connection can have a thread, so a request that waits for rows never holds up another.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MOST_CONNECTIONS)
        .thread_stack_size(STACK)
        .build()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let accepting = accept(listener, routes, tls.map(TlsAcceptor::from));
    thread::Builder::new().name("listen".to_owned()).spawn(move || runtime.block_on(accepting))?;
    Ok(())
}

async fn accept(listener: tokio::net::TcpListener, routes: Router, tls: Option<TlsAcceptor>) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // The process may be out of file descriptors, and to ask again at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (routes, tls) = (routes.clone(), tls.clone());
        tokio::spawn(async move {
            match tls {
                None => converse(stream, routes).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(LONGEST_SILENCE, tls.accept(stream)).await {
                        converse(stream, routes).await;
                    }
                }
            }
            drop(place);
        });
    }
}

/// A connection that fails is the client's affair, so nothing is reported.
async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + 'static, routes: Router) {
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(LONGEST_SILENCE)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}
