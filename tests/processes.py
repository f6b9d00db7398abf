"""Inspection of live process trees, whose members may exit at any time."""

import ipaddress
from contextlib import suppress

import psutil


def list_grandchildren(process):
    grandchildren = []
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            grandchildren += child.children()
    return grandchildren


def list_listening_addresses(processes):
    addresses = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses += [
                ipaddress.ip_address(connection.laddr.ip)
                for connection in process.net_connections()
                if connection.status == psutil.CONN_LISTEN
            ]
    return addresses
