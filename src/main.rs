//! Starts the process, and turns signals into commands.

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;

use lockkeeper::admin;
use lockkeeper::cli::Cli;
use lockkeeper::config::Source;
use lockkeeper::daemon::{self, Detached, Pidfile, State};
use lockkeeper::logging::{self, Logging};
use lockkeeper::net::Listener;
use lockkeeper::pool::{Pooler, Shutdown};
use lockkeeper::proxy::Proxy;
use lockkeeper::setup::Setup;
use lockkeeper::threads::{Threads, run_vital};
use tokio::signal::unix::{SignalKind, signal};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let result = start(&Cli::from_args());
    if let Err(error) = &result {
        logging::print_error(&format!("lockkeeper: {error}"));
    }
    logging::flush();
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn start(cli: &Cli) -> Result<()> {
    let source = cli.source()?;
    let config = source.load()?;
    if cli.health {
        return Ok(admin::check_health(&config)?);
    }
    let descriptors = daemon::raise_file_limit();
    // Before any other file is read, so that what loads now also loads at a reload.
    config.settings.user.as_deref().filter(|_| !cli.check).map(daemon::switch_user).transpose()?;
    // Before the log starts, since a fork would lose its threads.
    let detached = (cli.daemon && !cli.check).then(daemon::detach).transpose()?;
    let logging = Logging::init(cli.quiet);
    let setup = Setup::load(config)?;
    if cli.check {
        logging::print("The configuration is valid.");
        return Ok(());
    }
    let settings = setup.settings();
    logging.apply(settings)?;
    let _pidfile = settings.pidfile.as_deref().map(Pidfile::create).transpose()?;
    for key in setup.config.no_effect_keys() {
        logging::note_no_effect(key);
    }
    if let Some(limit) = descriptors.filter(|&limit| limit < settings.max_client_conn as u64) {
        tracing::warn!("the limit of {limit} open files is below max_client_conn, and will be reached first");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = run_vital("the control thread", || runtime.block_on(serve(setup, source, logging, detached)));
    // The workers use its timers until the process is gone.
    std::mem::forget(runtime);
    result
}

async fn serve(setup: Setup, source: Source, logging: Logging, detached: Option<Detached>) -> Result<()> {
    let (mut hangup, mut interrupt, mut terminate) =
        (signal(SignalKind::hangup())?, signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut quit, mut pause, mut resume) =
        (signal(SignalKind::quit())?, signal(SignalKind::user_defined1())?, signal(SignalKind::user_defined2())?);
    let config = setup.config.clone();
    let listeners = Listener::bind_all(&config.settings)?;
    let pooler = Pooler::start(setup, Threads::start(&config.settings)?);
    let proxy = Proxy::start(pooler, listeners, source, logging, admin::serve_console);
    admin::start(&proxy).await?;
    for listener in &proxy.listeners {
        tracing::info!("listening on {}", listener.address);
    }
    if let Some(url) = config.application_url() {
        logging::print(&format!("Give your application this URL, with the same password: {url}"));
    }
    if let Some(detached) = detached {
        logging::flush();
        detached.ready()?;
    }
    daemon::notify(State::Ready);

    // A second request to stop does not wait.
    let stop = |how| proxy.shut_down(if proxy.pooler.shutdown().is_some() { Shutdown::Immediate } else { how });
    let mut stopped = std::pin::pin!(proxy.stopped());
    loop {
        tokio::select! {
            () = &mut stopped => return Ok(()),
            _ = hangup.recv() => drop(proxy.reload()),
            _ = terminate.recv() => stop(Shutdown::WaitForClients),
            _ = interrupt.recv() => stop(Shutdown::WaitForServers),
            _ = quit.recv() => stop(Shutdown::Immediate),
            _ = pause.recv() => drop(tokio::spawn(pause_all(proxy.clone()))),
            _ = resume.recv() => resume_all(&proxy),
        }
    }
}

fn resume_all(proxy: &Proxy) {
    match proxy.pooler.shutdown() {
        Some(_) => tracing::info!("got SIGUSR2 while shutting down, ignoring"),
        None => proxy.resume(None),
    }
}

async fn pause_all(proxy: Arc<Proxy>) {
    if proxy.pause(None).await {
        tracing::info!("all databases are paused");
    }
}
