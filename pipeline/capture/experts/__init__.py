"""Mixtures of experts whose Python passes over the idle ones. The graph runs each, an idle one on no tokens."""

from .routing import Routing, RoutingPlan

__all__ = ["Routing", "RoutingPlan"]
