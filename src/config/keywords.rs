//! Settings whose value is one of a few words.

use std::fmt;
use std::str::FromStr;

use super::syntax::{Kind, Plain, Syntax};

macro_rules! keywords {
    ($($(#[$meta:meta])* $name:ident { $($variant:ident $(($number:literal))? = $word:literal),+ $(,)? })+) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant $(= $number)?),+ }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                Plain::parse(text).ok_or_else(|| format!("expected {}", <Plain as Syntax<Self>>::KIND))
            }
        }

        impl Syntax<$name> for Plain {
            const KIND: Kind = Kind::Keyword(&[$($word),+]);

            fn parse(text: &str) -> Option<$name> {
                [$($name::$variant),+].into_iter().find(|value| value.as_str().eq_ignore_ascii_case(text))
            }

            fn show(value: &$name) -> String {
                value.to_string()
            }
        }
    )+};
}

keywords! {
    /// How long a client that holds nothing keeps its backend.
    PoolMode { Session = "session", Transaction = "transaction", Statement = "statement" }

    /// How clients prove who they are.
    AuthType {
        Any = "any", Trust = "trust", Plain = "plain", Md5 = "md5", Scram = "scram-sha-256", Cert = "cert", Hba = "hba",
    }

    /// Whether TLS is used and how far the other side's certificate is checked, from the laxest to the strictest.
    SslMode {
        Disable = "disable", Allow = "allow", Prefer = "prefer", Require = "require",
        VerifyCa = "verify-ca", VerifyFull = "verify-full",
    }

    /// Whether a server is shown our certificate if it asks.
    SslCertMode { Disable = "disable", Allow = "allow" }

    /// Whether a server is asked for TLS before the handshake begins.
    SslNegotiation { Postgres = "postgres", Direct = "direct" }

    /// A version of TLS, as libpq spells it.
    TlsVersion { V1_0 = "TLSv1", V1_1 = "TLSv1.1", V1_2 = "TLSv1.2", V1_3 = "TLSv1.3" }

    /// Whether a SCRAM login to the server is tied to its TLS certificate.
    ChannelBinding { Disable = "disable", Prefer = "prefer", Require = "require" }

    /// Which transactions are followed by a probe.
    LockDetection { Auto = "auto", Always = "always" }

    /// The shape of a log line.
    LogFormat { Text = "text", Json = "json" }

    /// How a host list is used: in turn, or each host until it fails.
    LoadBalance { Disable = "disable", RoundRobin = "round-robin" }

    /// What a server must be to get a database's statements, as libpq has it.
    SessionAttrs {
        Any = "any", ReadWrite = "read-write", ReadOnly = "read-only", Primary = "primary", Standby = "standby",
        PreferStandby = "prefer-standby",
    }

    /// A syslog facility, with its number from RFC 5424.
    SyslogFacility {
        User(1) = "user", Daemon(3) = "daemon", Auth(4) = "auth", AuthPriv(10) = "authpriv",
        Local0(16) = "local0", Local1(17) = "local1", Local2(18) = "local2", Local3(19) = "local3",
        Local4(20) = "local4", Local5(21) = "local5", Local6(22) = "local6", Local7(23) = "local7",
    }
}
