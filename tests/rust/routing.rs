//! Finding a route by name or by URL.

use tickgate::Error;

use crate::support::Rig;

fn costs(method: &str, url: &str) -> Result<String, Error> {
    let route = Rig::venue("kucoin", "").limiter.route_for(method, url, None)?;
    Ok(route.costs(1).map(|(limit, cost)| format!("{limit} {cost}")).collect::<Vec<_>>().join(", "))
}

#[test]
fn urls_resolve_by_host_method_and_path() {
    for (method, url, expected) in [
        ("DELETE", "https://api.kucoin.com/api/v1/orders", "spot 20"),
        ("DELETE", "https://api-futures.kucoin.com/api/v1/orders", "futures 800"),
        ("delete", "https://user@API-Futures.KuCoin.com:443/api/v1/orders/?a=b c#d", "futures 800"),
        ("DELETE", "https://api.kucoin.com/api/v1/hf/orders/cancelAll", "spot 30"),
        ("DELETE", "https://api.kucoin.com/api/v1/hf/orders/cancelAll2", "spot 1"),
        ("DELETE", "https://api.kucoin.com/api/v1/hf/orders/cancel", "spot 1"),
        ("GET", "https://api.kucoin.com/api/v1/market/orderbook/level2_20?symbol=a/b", "public 2"),
        ("GET", "https://api-futures.kucoin.com/api/v1/level2/depth100", "public 5"),
        ("GET", "http://127.0.0.1:8080/api/v1/positions", "futures 2"),
        ("GET", "/api/v1/hf/orders/client-order/a%2Fb", "spot 2"),
        ("POST", "https://api.kucoin.com/api/ua/v1/classic/order/cancel-all", "unified 20"),
    ] {
        assert_eq!(costs(method, url).unwrap(), expected, "{method} {url}");
    }
}

#[test]
fn a_path_on_two_hosts_needs_its_host() {
    let message = costs("DELETE", "http://localhost/api/v1/orders").unwrap_err().to_string();
    assert!(message.contains(r#""DELETE api-futures.kucoin.com/api/v1/orders""#), "{message}");
    let rig = Rig::venue("kucoin", "");
    assert!(matches!(
        rig.limiter.route("POST /api/v1/orders", None),
        Err(Error::AmbiguousRoute { .. })
    ));
    assert!(
        rig.route("DELETE api-futures.kucoin.com/api/v1/orders").costs(1).eq([("futures", 800.0)])
    );
    assert!(rig.route("GET /api/v1/hf/orders/{id}").costs(1).eq([("spot", 2.0)]));
    assert!(rig.route("GET https://api.kucoin.com/api/v1/orders").costs(1).eq([("spot", 2.0)]));
}

#[test]
fn what_matches_nothing_is_an_error_that_leaks_no_query() {
    for (method, url) in [
        ("PATCH", "https://api.kucoin.com/api/v1/orders?signature=secret"),
        ("GET", "https://api.kucoin.com/api/v1/positions?signature=secret"),
        ("GET", "https://api.kucoin.com/api/v1/hf/orders/a/b/c"),
        ("GET", "not a url?signature=secret"),
        ("GET", ""),
    ] {
        assert!(!costs(method, url).unwrap_err().to_string().contains("secret"));
    }
}

#[test]
fn every_route_of_every_preset_is_found_by_its_own_url() {
    for venue in tickgate::Policy::venues() {
        let limiter = Rig::venue(venue, "").limiter;
        for name in limiter.policy().route_names() {
            assert_eq!(limiter.route(name, Some("key")).unwrap().name(), name);
            let Some((method, target)) = name.split_once(' ') else { continue };
            let host = if target.starts_with('/') { "localhost" } else { "" };
            let url = format!("https://{host}{}", target.replace(['{', '}', '*'], "0"));
            assert_eq!(limiter.route_for(method, &url, Some("key")).unwrap().name(), name);
        }
    }
}
