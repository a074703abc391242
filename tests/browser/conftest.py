"""A browser for each file of tests, and a tab for each test."""

import pytest

from page import chromium, tab


@pytest.fixture(scope="module")
def browser():
    with chromium() as it:
        yield it


@pytest.fixture
def page(browser):
    with tab(browser) as it:
        yield it
