//! A TCP relay that makes loopback as far away as another continent.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const PIECE: usize = 256 << 10;
/// Pieces on their way in one direction: at most 4 MiB, the largest send buffer of a stock Linux.
const WINDOW: usize = 16;

/// Adds a round trip to each connection and each exchange, until it is dropped.
pub(super) struct Delay {
    pub(super) host: String,
    _runtime: Runtime,
}

impl Delay {
    pub(super) fn start(server: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (host, server) = (listener.local_addr().unwrap().to_string(), server.to_owned());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(connect(client, server.clone()));
            }
        });
        Self { host, _runtime: runtime }
    }
}

async fn connect(client: TcpStream, server: String) -> std::io::Result<()> {
    sleep(ROUND_TRIP).await;
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let [(from_client, to_client), (from_server, to_server)] =
        [client, server].map(TcpStream::into_split);
    tokio::join!(relay(from_client, to_server), relay(from_server, to_client));
    Ok(())
}

async fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
    let (sender, mut on_the_way) = mpsc::channel(WINDOW);
    let read = async move {
        let mut buffer = Vec::with_capacity(PIECE);
        while let Ok(1..) = from.read_buf(&mut buffer).await
            && sender.send((Instant::now() + ROUND_TRIP / 2, buffer.clone())).await.is_ok()
        {
            buffer.clear();
        }
    };
    let write = async move {
        while let Some((due, piece)) = on_the_way.recv().await {
            sleep_until(due).await;
            if to.write_all(&piece).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(read, write);
}
