//! Starts the process, and turns signals into commands.

use std::error::Error;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use lockkeeper::admin;
use lockkeeper::cli::Cli;
use lockkeeper::config::{Settings, Source};
use lockkeeper::daemon::{self, Detached, Pidfile, State};
use lockkeeper::handover::{self, Handover, Rendezvous, Sockets, Takeover};
use lockkeeper::logging::{self, Logging};
use lockkeeper::net::Listeners;
use lockkeeper::pool::{Pooler, Shutdown};
use lockkeeper::proxy::{Accepting, Proxy};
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
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let rendezvous = Rendezvous::new(&source, &config)?;
    if cli.upgrade {
        runtime()?
            .block_on(handover::request_upgrade(&rendezvous))
            .map_err(|error| format!("cannot upgrade: {error}"))?;
        logging::print("A new process has taken over.");
        return Ok(());
    }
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
    for key in setup.config.no_effect_keys() {
        logging::note_no_effect(key);
    }
    if let Some(limit) = descriptors.filter(|&limit| limit < settings.max_client_conn as u64) {
        tracing::warn!("the limit of {limit} open files is below max_client_conn, and will be reached first");
    }
    let runtime = runtime()?;
    let serving = serve(setup, source, logging, detached, rendezvous, cli.takeover);
    let result = run_vital("the control thread", || runtime.block_on(serving));
    // The workers use its timers until the process is gone.
    std::mem::forget(runtime);
    result
}

/// All that no two instances can have. A `predecessor` has lent its own sockets.
fn claim(
    settings: &Settings,
    inherited: Listeners,
    predecessor: Option<u32>,
) -> io::Result<(Option<Pidfile>, Listeners)> {
    let pidfile = settings.pidfile.as_deref().map(|path| Pidfile::create(path, predecessor)).transpose()?;
    Ok((pidfile, Listeners::bind(settings, &inherited)?))
}

/// Returns once this process is the one that accepts clients.
async fn begin(
    setup: Setup,
    source: Source,
    logging: Logging,
    rendezvous: Rendezvous,
    takes_over: bool,
) -> Result<(Arc<Proxy>, Handover)> {
    let (config, explain) = (setup.config.clone(), |error| format!("cannot take over: {error}"));
    let running = if takes_over { Takeover::begin(&rendezvous).await.map_err(explain)? } else { None };
    let (takeover, inherited) = running.unzip();
    let inherited: Sockets = inherited.unwrap_or_default();
    // First, so that whoever finds the port open can take over.
    let listener = inherited.rendezvous.or_else(|| rendezvous.listen().ok());
    let (pidfile, listeners) = match claim(&config.settings, inherited.listeners, takeover.as_ref().map(Takeover::pid))
    {
        Ok(claims) => claims,
        Err(error) => {
            if let Some(takeover) = takeover {
                takeover.fail(error.to_string()).await;
            }
            return Err(error.into());
        }
    };
    let (errands, to_do) = tokio::sync::mpsc::unbounded_channel();
    let pooler = Pooler::start(setup, Threads::start(&config.settings)?);
    let proxy = Proxy::start(pooler, listeners, errands, source, logging, admin::serve_console);
    let handover = Handover::start(proxy.clone(), to_do, rendezvous, listener, pidfile, takeover);
    let handover = handover.await.map_err(explain)?;
    proxy.set_accepting(Accepting::Yes);
    admin::start(&proxy)?;
    Ok((proxy, handover))
}

async fn serve(
    setup: Setup,
    source: Source,
    logging: Logging,
    detached: Option<Detached>,
    rendezvous: Rendezvous,
    takes_over: bool,
) -> Result<()> {
    let (mut hangup, mut interrupt, mut terminate) =
        (signal(SignalKind::hangup())?, signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut quit, mut pause, mut resume) =
        (signal(SignalKind::quit())?, signal(SignalKind::user_defined1())?, signal(SignalKind::user_defined2())?);
    let config = setup.config.clone();
    let (proxy, mut handover) = tokio::select! {
        biased;
        _ = async { tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = quit.recv() => {} } } => {
            return Err("stopped before it was ready".into());
        }
        begun = begin(setup, source, logging, rendezvous, takes_over) => begun?,
    };
    for listener in proxy.listeners().clients {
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
    let tunnels = handover.tunnels();
    let stop = |how| {
        let how = if proxy.pooler.shutdown().is_some() { Shutdown::Immediate } else { how };
        if how == Shutdown::Immediate {
            tunnels.cut();
        }
        proxy.shut_down(how);
    };
    let mut stopped = std::pin::pin!(async {
        proxy.stopped().await;
        tunnels.closed().await;
    });
    let mut replaced = std::pin::pin!(handover.run());
    loop {
        tokio::select! {
            () = &mut stopped => return Ok(()),
            result = &mut replaced => {
                result?;
                tracing::info!("the new process has everything, and this one exits");
                return Ok(());
            }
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
