use pathwarden_tests::stack::{Stack, check_attribution};
use pathwarden_tests::*;

#[test]
fn tenants_are_charged_through_three_stock_services_on_two_cpus() {
    let (_lab, agent, stack) = (Lab::start(), Agent::start(), Stack::start());
    stack.declare(&agent);
    check_attribution(&stack, &agent, "fresh", 0, ms(8000));
    pathctl("set alice cpu.reserve=30ms/100ms").succeeded();
    check_attribution(&stack, &agent, "pooled", 0, ms(8000));
}
