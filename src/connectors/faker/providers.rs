//! What each call of a faker expression gives.

use fake::Fake;
use fake::faker::{
    address, company, creditcard, currency, internet, job, lorem, name, phone_number,
};
use fake::rand::RngExt;
use fake::rand::rngs::Xoshiro256PlusPlus;

use crate::types::{DataType, calendar, duration, text};

pub(super) type Random = Xoshiro256PlusPlus;

/// Gives a text, from the time in milliseconds.
pub(super) type Provider = Box<dyn Fn(i64, &mut Random) -> String + Send + Sync>;

/// How often `*` and `+` repeat at most in `regexify`.
const MAX_REPEAT: u32 = 10;

const MADE_UP: &str = "Brindlewick Dovrel Fenwhistle Glimmock Harrowen Korvath Lumbrel Mossley \
    Quillon Tarnwick Vellamy Zorbin";
const QUALITIES: &str = "Compact Durable Elegant Handy Light Plain Rugged Sleek Sturdy Tiny";
const MATERIALS: &str = "Bamboo Copper Cotton Glass Granite Leather Linen Oak Steel Wool";
const GOODS: &str = "Bag Bench Bottle Chair Clock Coat Hat Kettle Lamp Shelf Table Wallet";
const DEPARTMENTS: &str = "Books Clothing Electronics Garden Grocery Health Home Music Sports Toys";
const COLOURS: &str = "black blue green grey indigo olive orange purple red teal white yellow";

fn pick(words: &'static str, random: &mut Random) -> &'static str {
    let count = words.split_whitespace().count();
    words.split_whitespace().nth(random.random_range(0..count)).unwrap_or_default()
}

pub(super) fn fixed(text: &str) -> Provider {
    let text = text.to_owned();
    Box::new(move |_, _| text.clone())
}

/// For a provider that we lack.
pub(super) fn stand_in(ty: &DataType) -> Provider {
    match ty {
        _ if ty.is_numeric() => Box::new(|_, random| random.random_range(0..12).to_string()),
        DataType::Boolean => Box::new(|_, random| random.random::<bool>().to_string()),
        _ if ty.is_timestamp() || *ty == DataType::Date => Box::new(|now, _| instant(now)),
        _ => Box::new(|_, random| pick(MADE_UP, random).to_owned()),
    }
}

/// Names are in any letter case, with or without underscores. An error is a message.
pub(super) fn find(name: &str, arguments: &[&str]) -> Result<Option<Provider>, String> {
    let key = name.to_lowercase().replace('_', "");
    let own: Vec<String> = arguments.iter().map(|&text| text.to_owned()).collect();
    let wrong = || format!("`{name}` cannot take the arguments ({})", arguments.join(", "));
    Ok(Some(match (key.as_str(), arguments) {
        ("regexify", [pattern]) => {
            // As in Java, classes such as \d are ASCII.
            let compile =
                |flags| rand_regex::Regex::compile(&format!("{flags}{pattern}"), MAX_REPEAT);
            let ascii = compile("(?-u)").ok().filter(rand_regex::Regex::is_utf8);
            let regex = ascii.map_or_else(|| compile(""), Ok).map_err(|cause| cause.to_string())?;
            if regex.capacity() > 1 << 20 {
                return Err("its values could be longer than the limit of 1 MB".to_owned());
            }
            Box::new(move |_, random| {
                String::from_utf8_lossy(&random.sample::<Vec<u8>, _>(&regex)).into()
            })
        }
        ("numerify" | "letterify" | "bothify", [_, ..]) => {
            let (digits, letters) = (key != "letterify", key != "numerify");
            let first = if arguments.get(1) == Some(&"true") { b'A' } else { b'a' };
            Box::new(move |_, random| {
                let fill = |c| match c {
                    '#' if digits => char::from(b'0' + random.random_range(0..10)),
                    '?' if letters => char::from(first + random.random_range(0..26)),
                    _ => c,
                };
                own[0].chars().map(fill).collect()
            })
        }
        ("options.option", [_, ..]) => {
            Box::new(move |_, random| own[random.random_range(0..own.len())].clone())
        }
        ("regexify" | "numerify" | "letterify" | "bothify" | "options.option", _) => {
            return Err(wrong());
        }
        (
            "date.past" | "date.future" | "date.birthday" | "timeanddate.past"
            | "timeanddate.future",
            _,
        ) => date(&key, arguments).ok_or_else(wrong)?,
        _ => match (key.strip_prefix("number."), words(&key)) {
            (Some(method), _) if NUMBERS.split(' ').any(|known| known == method) => {
                number(method, arguments).ok_or_else(wrong)?
            }
            (_, Some(provider)) => Box::new(move |_, random| provider(random)),
            _ => return Ok(None),
        },
    }))
}

fn instant(millis: i64) -> String {
    let mut out = String::new();
    text::write_timestamp(calendar::from_millis(millis), 3, &mut out);
    out + "Z"
}

/// The arguments are the greatest distance from now, perhaps the least, and their unit.
fn date(key: &str, arguments: &[&str]) -> Option<Provider> {
    const YEAR: i64 = 365 * calendar::MILLIS_PER_DAY;
    let span = |count: &str, unit: &str| duration::parse(&format!("{count} {unit}"));
    let years = |count: &str| count.trim().parse::<u8>().ok().map(|years| i64::from(years) * YEAR);
    let (least, most) = match (key == "date.birthday", arguments) {
        (true, []) => (18 * YEAR, 65 * YEAR),
        (true, [least, most]) => (years(least)?, years(most)?),
        (false, [most, unit]) => (0, span(most, unit)?),
        (false, [most, least, unit]) => (span(least, unit)?, span(most, unit)?),
        _ => return None,
    };
    let sign = if key.ends_with("future") { 1 } else { -1 };
    (least <= most && most < 1000 * YEAR).then(|| -> Provider {
        Box::new(move |now, random| instant(now + sign * random.random_range(least..=most)))
    })
}

const NUMBERS: &str = "numberbetween randomdouble randomnumber digits digit randomdigit randomdigitnotzero positive negative";

fn number(method: &str, arguments: &[&str]) -> Option<Provider> {
    let int = |text: &str| text.trim().parse::<i64>().ok();
    let power = |digits: &str| 10_i64.checked_pow(int(digits)?.try_into().ok()?);
    // The upper end is left out, unless it is the lower one too.
    let (low, high) = match (method, arguments) {
        ("numberbetween", [low, high]) => (int(low)?, int(high)?),
        ("digit" | "randomdigit", []) => (0, 10),
        ("randomdigitnotzero", []) => (1, 10),
        ("positive", []) => (1, i32::MAX.into()),
        ("negative", []) => (i32::MIN.into(), 0),
        ("randomnumber", []) => (0, 1_000_000_000),
        ("randomnumber", [digits] | [digits, "false"]) => (0, power(digits)?),
        ("randomnumber", [digits, "true"]) => (power(digits)? / 10, power(digits)?),
        ("digits", [count]) => {
            let count = int(count).filter(|count| (0..=1000).contains(count))?;
            let digit = |random: &mut Random| char::from(b'0' + random.random_range(0..10));
            return Some(Box::new(move |_, random| (0..count).map(|_| digit(random)).collect()));
        }
        ("randomdouble", [decimals, low, high]) => {
            let decimals = usize::try_from(int(decimals)?).ok().filter(|count| *count <= 17)?;
            let (low, high) = (int(low)? as f64, int(high)? as f64);
            return Some(Box::new(move |_, random| {
                format!("{:.decimals$}", low + (high - low) * random.random::<f64>())
            }));
        }
        _ => return None,
    };
    let (low, high) = (low.min(high), low.max(high));
    let high = if low == high { high } else { high - 1 };
    Some(Box::new(move |_, random| random.random_range(low..=high).to_string()))
}

/// The providers that take no arguments, or can do without them.
fn words(key: &str) -> Option<fn(&mut Random) -> String> {
    macro_rules! faked {
        ($faker:expr) => {
            |random| $faker.fake_with_rng(random)
        };
    }
    fn street(random: &mut Random) -> String {
        let number = random.random_range(1..2000);
        format!("{number} {}", address::en::StreetName().fake_with_rng::<String, _>(random))
    }
    fn domain(random: &mut Random) -> String {
        format!("{}.example", pick(MADE_UP, random).to_lowercase())
    }
    Some(match key {
        "name.firstname" => faked!(name::en::FirstName()),
        "name.lastname" => faked!(name::en::LastName()),
        "name.name" | "name.fullname" | "name.namewithmiddle" => faked!(name::en::Name()),
        "name.prefix" => faked!(name::en::Title()),
        "name.suffix" => faked!(name::en::Suffix()),
        "name.title" | "job.title" => faked!(job::en::Title()),
        "name.username" | "internet.username" => faked!(internet::en::Username()),
        "address.city" | "address.cityname" => faked!(address::en::CityName()),
        "address.country" | "country.name" => faked!(address::en::CountryName()),
        "address.countrycode" | "country.countrycode2" => faked!(address::en::CountryCode()),
        "address.state" => faked!(address::en::StateName()),
        "address.stateabbr" => faked!(address::en::StateAbbr()),
        "address.streetname" => faked!(address::en::StreetName()),
        "address.streetaddress" => street,
        "address.fulladdress" => |random| {
            let city: String = address::en::CityName().fake_with_rng(random);
            format!("{}, {city}", street(random))
        },
        "address.secondaryaddress" => faked!(address::en::SecondaryAddress()),
        "address.buildingnumber" | "address.streetaddressnumber" => {
            faked!(address::en::BuildingNumber())
        }
        "address.zipcode" | "address.postcode" => {
            |random| format!("{:05}", random.random_range(0..100_000))
        }
        "address.timezone" => faked!(address::en::TimeZone()),
        "address.latitude" => |random| format!("{:.6}", random.random_range(-90.0..90.0)),
        "address.longitude" => |random| format!("{:.6}", random.random_range(-180.0..180.0)),
        "internet.emailaddress" | "internet.safeemailaddress" => faked!(internet::en::SafeEmail()),
        "internet.ipv4address" | "internet.publicipv4address" => faked!(internet::en::IPv4()),
        "internet.privateipv4address" => |random| {
            let [a, b, c]: [u8; 3] = random.random();
            format!("10.{a}.{b}.{c}")
        },
        "internet.ipv6address" => faked!(internet::en::IPv6()),
        "internet.macaddress" => faked!(internet::en::MACAddress()),
        "internet.useragent" | "internet.useragentany" => faked!(internet::en::UserAgent()),
        "internet.password" => faked!(internet::en::Password(8..16)),
        "internet.domainsuffix" => faked!(internet::en::DomainSuffix()),
        "internet.domainname" => domain,
        "internet.url" => {
            |random| format!("https://www.{}/{}", domain(random), pick(COLOURS, random))
        }
        "internet.uuid" | "internet.uuidv4" => |random| {
            let hex = format!("{:032x}", random.random::<u128>());
            format!(
                "{}-{}-4{}-a{}-{}",
                &hex[..8],
                &hex[8..12],
                &hex[13..16],
                &hex[17..20],
                &hex[20..]
            )
        },
        "commerce.productname" => {
            |random| [QUALITIES, MATERIALS, GOODS].map(|it| pick(it, random)).join(" ")
        }
        "commerce.material" => |random| pick(MATERIALS, random).to_owned(),
        "commerce.department" => |random| pick(DEPARTMENTS, random).to_owned(),
        "commerce.color" | "color.name" => |random| pick(COLOURS, random).to_owned(),
        "commerce.price" => |random| format!("{:.2}", random.random_range(0.0..100.0)),
        "commerce.promotioncode" => |random| {
            format!("{}{}", pick(QUALITIES, random), random.random_range(100_000..1_000_000))
        },
        "company.name" | "commerce.brand" | "commerce.vendor" => faked!(company::en::CompanyName()),
        "company.industry" => faked!(company::en::Industry()),
        "company.profession" => faked!(company::en::Profession()),
        "currency.code" | "money.currencycode" | "country.currencycode" => {
            faked!(currency::en::CurrencyCode())
        }
        "currency.name" | "money.currency" | "country.currency" => {
            faked!(currency::en::CurrencyName())
        }
        "business.creditcardnumber" | "finance.creditcard" => {
            faked!(creditcard::en::CreditCardNumber())
        }
        "phonenumber.phonenumber" => faked!(phone_number::en::PhoneNumber()),
        "phonenumber.cellphone" => faked!(phone_number::en::CellNumber()),
        "lorem.word" => faked!(lorem::en::Word()),
        "lorem.sentence" => faked!(lorem::en::Sentence(3..9)),
        "lorem.paragraph" => faked!(lorem::en::Paragraph(2..4)),
        "bool.bool" => |random| random.random::<bool>().to_string(),
        _ => return None,
    })
}
