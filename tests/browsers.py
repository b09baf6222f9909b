"""Headless browsers. With each driver's path given, Selenium downloads nothing."""

import os
import shutil
import socket
from contextlib import contextmanager

from helpers import unavailable


@contextmanager
def chromium(folder):
    """It saves downloads in the folder."""
    from selenium import webdriver

    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        unavailable("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update disable-dev-shm-usage window-size=1300,1000"
    for flag in (flags + " no-sandbox" * (os.geteuid() == 0)).split():
        options.add_argument(f"--{flag}")
    allowed = {"profile.default_content_setting_values.automatic_downloads": 1}
    options.add_experimental_option("prefs", {"download.default_directory": str(folder)} | allowed)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@contextmanager
def firefox(folder):
    """It saves downloads in the folder."""
    from selenium import webdriver

    browser, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (browser and driver):
        unavailable("firefox and geckodriver are not on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = browser
    for argument in ("-headless", "--width=1300", "--height=1000"):
        options.add_argument(argument)
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(folder))
    options.enable_bidi = True
    # Its calls to its makers go to a proxy that refuses them: a port that we hold and do not listen on.
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host, port = deaf.getsockname()
        proxy = {"type": 1, "http": host, "http_port": port, "ssl": host, "ssl_port": port}
        for name, value in (proxy | {"failover_direct": False, "allow_bypass": False}).items():
            options.set_preference(f"network.proxy.{name}", value)
        with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as opened:
            yield opened


def set_width(browser, width, height=900):
    """Windows cannot be as narrow as a phone, but their viewports can."""
    if browser.name == "firefox":
        size = {"width": width, "height": height}
        browser.browsing_context.set_viewport(browser.current_window_handle, viewport=size)
    else:
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": screen["mobile"]})
