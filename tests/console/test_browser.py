"""The pages, in Chromium."""

from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from ledger.audit.proofs import check_proof
from tests.console.support import (
    PASSPHRASE,
    TOOL_CODE,
    propose_for_approval,
    propose_tool,
    register_tool,
    set_passphrase,
)
from tests.monitor.workloads import complete_decision, propose_duplicate_task, record_ungated_writes
from tests.support.harness import A1, ZONE

PAGES = ["Overview", "Timeline", "Decisions", "Approvals", "Zones", "Tools and verifiers", "Alerts"]


def sign_in(page, console, path, name="reviewer"):
    page.goto(console.issue_login_url(name))
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.goto(f"{console.origin}/#/{path}")


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def test_approval_unblocks_waiting_agent(embedded, console, page):
    set_passphrase(embedded, "reviewer")
    sign_in(page, console, "approvals")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    evidence = embedded.first_agent.record("Two payments for order 17")
    decision = propose_for_approval(embedded.first_agent, input={"amount": 40}, depends_on=[evidence])

    def execute_decision():
        with decision.execute(timeout=90) as run:
            return run.input

    with ThreadPoolExecutor() as pool:
        future = pool.submit(execute_decision)
        expect(page.locator(".verbatim")).to_contain_text('"amount": 40')
        expect(page.get_by_text("Its risk reaches the zone's threshold")).to_be_visible()
        page.get_by_label("Passphrase of reviewer").fill("not the one")
        click_button(page, "Approve for one run")
        expect(page.get_by_role("alert")).to_contain_text("not the passphrase")
        assert decision.state == "approval_required"

        page.get_by_label("Passphrase of reviewer").fill(PASSPHRASE)
        click_button(page, "Approve for one run")
        assert future.result(60) == {"amount": 40}
    expect(page.get_by_text("Approved by reviewer. It is now completed.")).to_be_visible()

    page.get_by_role("link", name="History").click()
    expect(page.locator(".graph")).to_contain_text("Two payments for order 17")
    with page.expect_download() as download:
        click_button(page, "Download proof")
    check_proof(download.value.path().read_bytes(), embedded.client.home.founder)


def test_alert_appears_without_reload_and_can_be_acknowledged(embedded, console, page):
    sign_in(page, console, "alerts")
    expect(page.get_by_text("No alerts")).to_be_visible()
    record_ungated_writes(embedded.first_agent)
    expect(page.get_by_role("heading", name="Defection")).to_be_visible()
    expect(page.get_by_role("link", name="Wrote it directly").first).to_be_visible()
    page.get_by_label("Why").fill("Looking into it")
    click_button(page, "Acknowledge")
    expect(page.get_by_text("reviewer: Looking into it")).to_be_visible()
    assert [entry.agent for entry in embedded.client.timeline(kinds=["acknowledgement"])] == ["reviewer"]

    page.keyboard.press("2")
    expect(page.locator(".lanes")).to_contain_text(A1)
    embedded.second_agent.record("Just happened")
    expect(page.locator("tbody tr").first).to_contain_text("Just happened")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Signatures")).to_be_visible()


def test_zone_change_requires_preview_of_current_form_values(embedded, console, page):
    set_passphrase(embedded, "root")
    complete_decision(embedded.first_agent, "task/1")
    sign_in(page, console, f"zones/{ZONE}")
    apply = page.get_by_role("button", name="Apply this change")
    expect(page.get_by_label("Strength")).to_have_value("0.5")
    page.get_by_label("Strength").fill("0.8")
    click_button(page, "Show what would change")
    expect(page.get_by_text("0.50 → 0.80")).to_be_visible()
    page.get_by_label("Strength").fill("0.9")
    expect(apply).to_have_count(0)

    page.get_by_label("Owns").fill("order/*\n")
    click_button(page, "Show what would change")
    expect(page.get_by_text("0.50 → 0.90")).to_be_visible()
    assert embedded.admin.get_policy(ZONE).strength == 0.5
    page.get_by_label("Passphrase of root").fill(PASSPHRASE)
    apply.click()
    expect(page.get_by_text("Applied")).to_be_visible()
    expect(page.locator("dd .chip")).to_have_text("order/*")
    assert embedded.admin.get_policy(ZONE).strength == 0.9


def test_sign_in_requires_unused_link(embedded, console, page):
    propose_for_approval(embedded.first_agent)
    page.goto(f"{console.origin}/#/approvals")
    expect(page.get_by_text("Sign in", exact=True)).to_be_visible()
    assert page.evaluate("fetch('api/approvals').then((answer) => answer.status)") == 401

    page.goto(link := console.issue_login_url())
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert "login" not in page.url
    assert page.evaluate("document.cookie") == ""
    click_button(page, "Sign out")
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("That link has been used")).to_be_visible()


def test_markup_is_escaped_and_invisible_characters_are_marked(embedded, console, page):
    markup = "<script>alert(1)</script><img src=x onerror=alert(2)>=cmd()"
    text = f"{markup}\x1b[2J \u202egpj.exe"
    decision = propose_for_approval(
        embedded.first_agent, rationale=text, input={"path": "a\u202eb\u200bc", "<b>": markup}
    )
    sign_in(page, console, "timeline")
    for path in ("timeline", f"events/{decision.id}", "approvals"):
        page.goto(f"{console.origin}/#/{path}")
        main = page.locator("main[aria-busy=false]")
        expect(main).to_contain_text(f"{markup}U+001B[2J U+202Egpj.exe")
        expect(main.locator("script, img, b")).to_have_count(0)
        assert not set(main.text_content()) & set("\x1b\u202e\u200b")
    expect(page.locator(".verbatim .invisible-character")).to_have_text(["U+202E", "U+200B"])


def test_tool_review_shows_code_and_registry_shows_provenance(embedded, console, page):
    decision = propose_tool(embedded.first_agent, report='{"checks":[null,7],"findings":"none"}')
    sign_in(page, console, "approvals")
    expect(page.locator(".verbatim:visible")).to_have_text(TOOL_CODE)
    click_button(page, "Approve for one run")
    register_tool(embedded.client, embedded.first_agent, decision)
    page.goto(f"{console.origin}/#/tools")
    page.get_by_role("link", name="count_words").click()
    expect(page.locator("main").get_by_role("link", name="reviewer")).to_be_visible()


def test_every_page_renders_within_mobile_viewport(embedded, console, page):
    complete_decision(embedded.first_agent, "task/1", batch="a batch with a long name " * 4)
    propose_duplicate_task(embedded.second_agent, "task/1")
    propose_for_approval(embedded.first_agent, rationale="x" * 500, input={"y": "z" * 500})
    record_ungated_writes(embedded.second_agent)
    for score, judgement in ((0.9, "sound"), (0.2, "empty")):
        embedded.reviewer.judge(embedded.first_agent.record("Scored", confidence=score).id, judgement, "Audited")
    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, console, "overview")
    for key, title in enumerate(PAGES, 1):
        page.keyboard.press(str(key))
        expect(page.locator("main[aria-busy=false] h1")).to_have_text(title)
        expect(page.locator(".chart:has(.scatterlayer .point)")).to_have_count({1: 2, 6: 1}.get(key, 0))
        expect(page.get_by_role("alert")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, title
