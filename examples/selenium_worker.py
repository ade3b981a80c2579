"""Places one order with Selenium, which attaches to the lease's browser.

python examples/selenium_worker.py http://127.0.0.1:8000 shop-1 order-1042
"""

import shutil
import sys

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.expected_conditions import url_contains
from selenium.webdriver.support.wait import WebDriverWait

import profilelease

shop_url, profile, order_id = sys.argv[1:]


def pay(driver):
    driver.get(f"{shop_url}/checkout")
    driver.find_element(By.NAME, "ref").send_keys(order_id)
    driver.find_element(By.TAG_NAME, "button").click()
    WebDriverWait(driver, 30).until(url_contains("/orders"))


def order_exists(driver):
    driver.get(f"{shop_url}/orders")
    driver.find_element(By.ID, "account")  # raises for a guest, who sees no order either
    return order_id in [cell.text for cell in driver.find_elements(By.TAG_NAME, "td")]


with profilelease.acquire(profile, task=order_id, wait=60) as lease:
    options = webdriver.ChromeOptions()
    options.debugger_address = lease.debugger_address
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        lease.once("checkout", lambda: pay(driver), check=lambda: order_exists(driver))
