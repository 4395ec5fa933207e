//! The names of tables and keys in the Table API.

use super::*;

#[test]
fn names_outlast_filters_joins_windows_and_groups() {
    let mut session = session(2);
    session.create_table("e", TIMED, [(10, 0), (20, 100), (20, 1500)]).unwrap();
    let pairs = Table::named("t")
        .left_join(Table::named("e"), col("score").eq(col("n")))
        .filter(col("n").of("e").gt(10))
        .filter(col("name").of("t").eq("bob"));
    let other = Table::named("t").alias("u");
    let on = col("score").of("u").gt(col("n").of("e"));
    let names = [col("name").of("t"), col("name").of("u")];
    for joined in [pairs.clone().join(&other, on.clone()), other.join(pairs, on)] {
        assert_eq!(
            table(&mut session, joined.select(names.clone())),
            "[[bob, alice], [bob, alice]]"
        );
    }

    let counts = Table::named("e")
        .window(Window::tumble("ts", Duration::from_secs(1)))
        .filter(col("n").of("e").gt(10))
        .group_by([(col("n").of("e") / 10).alias("tens")]);
    for key in [col("tens"), col("n").of("e") / 10] {
        let selected = counts.clone().select([key, count_all()]).filter(col("tens").eq(2));
        assert_eq!(table(&mut session, selected), "[[2, 2]]");
    }
}
